-- The secret from which exports derive their pseudonyms. It never leaves the database.
INSERT INTO project VALUES ('redaction_key', json_quote(lower(hex(randomblob(32)))));
