-- The rubric table and source files that produced a judge version, so that it can be restored.
CREATE TABLE judge_definitions (
    version INTEGER PRIMARY KEY REFERENCES judge_versions (id),
    definition TEXT NOT NULL, -- JSON
    is_backfilled INTEGER NOT NULL -- stored later than the version, which is from format 1
);
