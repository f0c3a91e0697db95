-- How the traces of imported labels were chosen. A labelled trace with no row, and in no sample, is unknown.
CREATE TABLE label_selections (
    trace INTEGER NOT NULL REFERENCES trace_rows (key),
    criterion TEXT NOT NULL,
    selection TEXT NOT NULL, -- random or targeted
    batch INTEGER NOT NULL DEFAULT 0,
    UNIQUE (criterion, trace, selection)
);
