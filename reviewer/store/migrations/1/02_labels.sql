CREATE TABLE wordings (
    hash TEXT PRIMARY KEY,
    criterion TEXT NOT NULL,
    question TEXT NOT NULL,
    body TEXT NOT NULL -- JSON: the whole criterion
);

-- The lead's word that an earlier question means the same as a later one.
CREATE TABLE same_meanings (
    criterion TEXT NOT NULL,
    earlier TEXT NOT NULL,
    later TEXT NOT NULL,
    at TEXT NOT NULL,
    PRIMARY KEY (criterion, earlier, later)
);

CREATE TABLE label_events (
    id INTEGER PRIMARY KEY,
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    rater TEXT NOT NULL,
    criterion TEXT NOT NULL,
    value TEXT,
    purpose TEXT NOT NULL,
    action TEXT NOT NULL,
    skipped INTEGER NOT NULL,
    unsure INTEGER NOT NULL,
    comment TEXT NOT NULL,
    tags TEXT NOT NULL, -- JSON
    step INTEGER,
    seconds REAL,
    blind INTEGER NOT NULL,
    wording TEXT NOT NULL REFERENCES wordings (hash),
    revision INTEGER NOT NULL,
    at TEXT NOT NULL,
    uid TEXT NOT NULL,
    batch INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX label_events_by_trace ON label_events (trace, criterion, rater, purpose, revision);
CREATE INDEX label_events_by_rater ON label_events (rater, trace);
CREATE UNIQUE INDEX label_events_by_uid ON label_events (uid) WHERE uid != '';

CREATE TRIGGER label_events_are_not_changed BEFORE UPDATE ON label_events
BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END;
CREATE TRIGGER label_events_are_not_deleted BEFORE DELETE ON label_events
WHEN OLD.batch IS NOT (SELECT id FROM open_batch)
BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END;

-- The event that stands for each trace, criterion, rater and purpose.
CREATE VIEW labels AS
SELECT * FROM label_events AS event
WHERE batch IS NOT (SELECT id FROM open_batch) AND NOT EXISTS (
    SELECT 1 FROM label_events AS later
    WHERE later.trace = event.trace AND later.criterion = event.criterion
        AND later.rater = event.rater AND later.purpose = event.purpose
        AND later.revision >= event.revision AND later.id != event.id
        AND (later.revision, later.at, later.uid, later.id) > (event.revision, event.at, event.uid, event.id)
        AND later.batch IS NOT (SELECT id FROM open_batch)
);
