-- A state as release 0.1 leaves it. Never edit this: later releases must read it.
CREATE TABLE origin (started REAL NOT NULL);
CREATE TABLE place (seq INTEGER NOT NULL, mark TEXT NOT NULL, date TEXT NOT NULL, first_date TEXT NOT NULL);
CREATE TABLE queue (
    study TEXT PRIMARY KEY, due REAL NOT NULL, since TEXT, setbacks INTEGER NOT NULL DEFAULT 0,
    faults REAL NOT NULL DEFAULT 0, fault TEXT NOT NULL DEFAULT '', inputs TEXT NOT NULL DEFAULT '',
    running INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX turn ON queue (since IS NOT NULL, setbacks > 0, due);
INSERT INTO origin VALUES (1000);
INSERT INTO place VALUES (93, 'an-id 20270102T112717', '20270102T112717', '20270101T080000');
INSERT INTO queue VALUES ('an-old-study', 0, '', 0, 0, '', '', 0), ('a-study', 1000, NULL, 1, 1, 'A fault.', 'def54b61', 1);
PRAGMA user_version = 1;
