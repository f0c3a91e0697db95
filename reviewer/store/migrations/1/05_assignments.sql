CREATE TABLE assignments (
    id INTEGER PRIMARY KEY,
    rater TEXT NOT NULL,
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    purpose TEXT NOT NULL, -- rating, repeat or practice
    position INTEGER NOT NULL, -- in this rater's own order; below 0 for practice
    swapped INTEGER NOT NULL, -- this rater sees the sides of a pair exchanged
    seat TEXT NOT NULL DEFAULT 'first', -- 'third' is asked on a split; 'decoy' is a third who is asked anyway
    withdrawn INTEGER NOT NULL DEFAULT 0, -- handed on; kept, since a pack may still bring its labels
    token TEXT NOT NULL DEFAULT (lower(hex(randomblob(12)))), -- its name in a pack
    UNIQUE (trace, rater, purpose)
);
CREATE INDEX assignments_in_order ON assignments (rater, position, purpose, seat, withdrawn, trace);
CREATE INDEX trace_rows_by_shape ON trace_rows (is_pair);

-- What each rater is asked. Splits and decoys reach a third rater at the same moment, so neither stands out.
CREATE VIEW queues AS
SELECT * FROM assignments AS asked
WHERE NOT withdrawn AND (
    seat = 'first'
    OR EXISTS (SELECT 1 FROM label_events WHERE trace = asked.trace AND rater = asked.rater)
    OR EXISTS (
        SELECT 1 FROM labels
        WHERE trace = asked.trace AND purpose = 'rating' AND (value NOT NULL OR skipped)
        GROUP BY criterion
        HAVING count(*) > 1 AND (asked.seat = 'decoy' OR min(value) != max(value) OR max(skipped))
    )
);

-- A retracted label is due again, also one that was imported and so never assigned.
CREATE TRIGGER retracted_labels_are_asked_again AFTER INSERT ON label_events
WHEN NEW.action = 'retract' AND NEW.purpose = 'rating'
BEGIN
    INSERT INTO assignments (rater, trace, purpose, position, swapped)
    VALUES (NEW.rater, NEW.trace, 'rating', random() & 0xFFFFF, random() & 1)
    ON CONFLICT DO NOTHING;
END;

-- Who has seen other people's labels or a judge's verdicts. Their later labels there are not blind.
CREATE TABLE exposures (
    person TEXT NOT NULL, -- in lower case
    trace INTEGER NOT NULL, -- 0 for every trace
    at TEXT NOT NULL,
    PRIMARY KEY (person, trace)
);
