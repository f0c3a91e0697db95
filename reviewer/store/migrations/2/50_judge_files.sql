-- The project files that a Python judge's code opened. A different content of one is a new revision.
CREATE TABLE judge_files (
    source TEXT NOT NULL, -- hash of the function's name and code
    revision TEXT NOT NULL, -- empty for the first; otherwise part of the judge's fingerprint
    path TEXT NOT NULL, -- relative to rubric.toml
    hash TEXT, -- empty if the file was missing; NULL if the code writes it
    PRIMARY KEY (source, revision, path)
) WITHOUT ROWID;
