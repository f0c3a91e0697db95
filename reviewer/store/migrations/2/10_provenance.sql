-- Exposure is per trace, and says whether a verdict was seen. An adjudicator sees labels, and stays blind to the judge.
ALTER TABLE exposures ADD COLUMN saw_verdict INTEGER NOT NULL DEFAULT 0;

-- Format 1 stored every adjudication as not blind. One made before its author opened any results was blind.
DROP TRIGGER label_events_are_not_changed;
UPDATE label_events SET blind = 1
WHERE purpose = 'adjudication' AND uid != '' AND NOT EXISTS (
    SELECT 1 FROM exposures
    WHERE exposures.trace = 0 AND exposures.at <= label_events.at
        -- lower() folds only ASCII, so any other name is compared with every exposure.
        AND (person = lower(rater) OR rater GLOB '*[^ -~]*')
);
CREATE TRIGGER label_events_are_not_changed BEFORE UPDATE ON label_events
BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END;

-- A format 1 exposure to trace 0 ("every trace") covers what the app could show: labelled and probed traces.
INSERT OR REPLACE INTO exposures
SELECT person, shown.trace, at, 1 FROM exposures CROSS JOIN (
    SELECT trace FROM label_events WHERE purpose != 'practice' AND value NOT NULL
    UNION SELECT trace FROM verdict_events WHERE probe != ''
) AS shown
WHERE exposures.trace = 0;
DELETE FROM exposures WHERE trace = 0;

-- The group whose hash puts a trace in dev or test. It is stored when the split is first used, and never changes.
CREATE TABLE split_groups (
    trace INTEGER PRIMARY KEY REFERENCES trace_rows (key),
    group_hash TEXT NOT NULL
);

-- Format 1 split by prompt alone.
CREATE VIEW format_1_split_groups AS
SELECT key, group_hash FROM traces WHERE key IN (SELECT trace FROM label_events) AND EXISTS (SELECT 1 FROM looks);
INSERT INTO split_groups SELECT * FROM format_1_split_groups;
