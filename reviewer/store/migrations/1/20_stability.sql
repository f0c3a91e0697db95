-- What probes and drift checks found. The verdicts behind them are in verdict_events.
CREATE TABLE stability_records (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, -- probes, flips, baseline or drift
    judge TEXT NOT NULL,
    criterion TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    model TEXT NOT NULL,
    basis TEXT NOT NULL, -- a hash of the limits and probes that it was decided under
    at TEXT NOT NULL,
    body TEXT NOT NULL -- JSON
);
CREATE INDEX stability_records_by_judge ON stability_records (kind, judge, criterion);

-- A model's paraphrases, so that every run and every judge is tested on the same text.
CREATE TABLE rewrites (
    original TEXT PRIMARY KEY, -- a hash of the answer and of the model that rewrote it
    text TEXT NOT NULL -- empty where the rewrite did not keep the content
);
