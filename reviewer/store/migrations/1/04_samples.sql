CREATE TABLE samples (
    id INTEGER PRIMARY KEY,
    drawn_at TEXT NOT NULL,
    seed INTEGER NOT NULL,
    design TEXT NOT NULL -- JSON: what was asked for, for people to read
);

-- The pool as it was at the draw. Weights come from here, so they hold whatever is imported or judged later.
CREATE TABLE sample_strata (
    sample INTEGER NOT NULL REFERENCES samples (id),
    name TEXT NOT NULL,
    members TEXT NOT NULL, -- JSON: trace keys
    PRIMARY KEY (sample, name)
);

CREATE TABLE sampled_traces (
    sample INTEGER NOT NULL REFERENCES samples (id),
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    stratum TEXT NOT NULL,
    probability REAL, -- of being drawn in this sample; NULL when hand-picked
    PRIMARY KEY (sample, trace)
);

-- Each use of the gold that bears on what a judge may be scored on.
CREATE TABLE looks (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, -- dev, tuning, examples, retirement or test
    criterion TEXT NOT NULL,
    judge TEXT NOT NULL,
    subject TEXT NOT NULL, -- the same look twice is one look
    earlier_versions TEXT NOT NULL, -- JSON: the judge versions that were stored by then
    spent_groups TEXT NOT NULL, -- JSON: groups that are no test of any later version
    at TEXT NOT NULL,
    UNIQUE (kind, criterion, judge, subject)
);
