CREATE TABLE judge_versions (
    id INTEGER PRIMARY KEY,
    judge TEXT NOT NULL,
    criterion TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    model TEXT NOT NULL,
    first_stored TEXT NOT NULL,
    settings TEXT NOT NULL, -- JSON
    batch INTEGER NOT NULL DEFAULT 0,
    UNIQUE (judge, criterion, fingerprint, model)
);

CREATE TABLE verdict_events (
    id INTEGER PRIMARY KEY,
    version INTEGER NOT NULL REFERENCES judge_versions (id),
    probe TEXT NOT NULL, -- empty for the trace as it is
    run TEXT NOT NULL, -- empty for the verdict that reports use; else it names a rerun or a drift check
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    value TEXT, -- NULL when failed
    score REAL,
    explanation TEXT NOT NULL,
    error TEXT NOT NULL,
    raw TEXT NOT NULL,
    model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL,
    seconds REAL,
    escalated INTEGER NOT NULL,
    at TEXT NOT NULL,
    batch INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX verdict_events_by_version ON verdict_events (version, probe, run, trace);
CREATE INDEX failed_verdict_events ON verdict_events (version, probe, run, trace) WHERE value IS NULL;

-- A retry adds an event, and the last one stands.
CREATE VIEW verdicts AS
SELECT * FROM verdict_events AS event
WHERE batch IS NOT (SELECT id FROM open_batch) AND NOT EXISTS (
    SELECT 1 FROM verdict_events AS later
    WHERE later.version = event.version AND later.probe = event.probe AND later.run = event.run
        AND later.trace = event.trace AND later.id > event.id
        AND later.batch IS NOT (SELECT id FROM open_batch)
);

-- Replies that were paid for and are not part of a verdict: one order of a pair, a batch's results, a paraphrase.
CREATE TABLE finished_calls (
    id TEXT PRIMARY KEY,
    reply TEXT NOT NULL -- JSON
);

-- Written before a batch is sent, so that a kill at any moment cannot lead to sending it twice.
CREATE TABLE submissions (
    id INTEGER PRIMARY KEY,
    judge TEXT NOT NULL,
    size INTEGER NOT NULL,
    started_at TEXT NOT NULL,
    remote_id TEXT, -- NULL until the provider's answer is stored
    collected_at TEXT
);
CREATE TABLE submitted_calls (
    call TEXT PRIMARY KEY,
    submission INTEGER NOT NULL REFERENCES submissions (id)
) WITHOUT ROWID;
