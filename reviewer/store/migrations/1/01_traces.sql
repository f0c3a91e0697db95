CREATE TABLE project (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL -- JSON
);

-- A long write commits in short steps, so that raters never wait. Its rows carry a batch, and the views hide
-- them until the batch is finished.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT NOT NULL,
    started_at TEXT NOT NULL,
    finished_at TEXT
);
CREATE VIEW open_batch AS SELECT max(id) AS id FROM batches WHERE finished_at IS NULL;

CREATE TABLE trace_rows (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    group_hash TEXT NOT NULL,
    is_pair INTEGER NOT NULL,
    length INTEGER NOT NULL,
    metadata TEXT NOT NULL, -- JSON
    batch INTEGER NOT NULL
);
CREATE VIEW traces AS SELECT * FROM trace_rows WHERE batch IS NOT (SELECT id FROM open_batch);

-- Apart from trace_rows, so that counting and sampling never read the text.
CREATE TABLE trace_bodies (
    key INTEGER PRIMARY KEY, -- that of trace_rows, whose row an import writes later
    body TEXT NOT NULL -- JSON
);

-- Other ids by which a later file may name a trace, such as those of its spans.
CREATE TABLE trace_aliases (
    alias TEXT NOT NULL UNIQUE,
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    batch INTEGER NOT NULL
);
CREATE INDEX trace_aliases_by_trace ON trace_aliases (trace);

-- Imported scores that match no criterion yet. Each leaves when it becomes a label or a verdict.
CREATE TABLE kept_scores (
    id INTEGER PRIMARY KEY,
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    name TEXT NOT NULL,
    body TEXT NOT NULL, -- JSON: the score as its file had it
    batch INTEGER NOT NULL
);
CREATE INDEX kept_scores_by_trace ON kept_scores (trace);
CREATE INDEX kept_scores_by_name ON kept_scores (name);
