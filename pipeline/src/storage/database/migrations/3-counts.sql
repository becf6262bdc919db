-- A JSON array of the names of the lines that the object crossed.
ALTER TABLE events ADD COLUMN lines TEXT NOT NULL DEFAULT '[]';

-- What is counted. `line` and `direction` are null for events. Claiming the rows that have no
-- camera can leave two counters with the same names, so readers sum by name.
CREATE TABLE counters (
    id INTEGER PRIMARY KEY,
    camera TEXT NOT NULL,
    label TEXT NOT NULL,
    line TEXT,
    direction TEXT
);

-- No row is removed with an event. `minute` counts from 1970 in UTC.
CREATE TABLE counts (
    minute INTEGER NOT NULL,
    counter INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (minute, counter)
) WITHOUT ROWID;

-- An insertion into this view adds `count` to the counter with those names.
CREATE VIEW named_counts AS
    SELECT minute, camera, label, line, direction, count FROM counts JOIN counters ON id = counter;
CREATE TRIGGER count_added INSTEAD OF INSERT ON named_counts BEGIN
    INSERT INTO counters (camera, label, line, direction)
        SELECT new.camera, new.label, new.line, new.direction
        EXCEPT SELECT camera, label, line, direction FROM counters;
    INSERT INTO counts SELECT new.minute, min(id), new.count FROM counters
        WHERE (camera, label, line, direction) IS (new.camera, new.label, new.line, new.direction)
        ON CONFLICT DO UPDATE SET count = count + excluded.count;
END;

CREATE TRIGGER event_counted AFTER INSERT ON events BEGIN
    INSERT INTO named_counts VALUES (new.start_ms / 60000, new.camera, new.label, NULL, NULL, 1);
END;
CREATE TRIGGER event_relabeled AFTER UPDATE OF label ON events WHEN new.label != old.label BEGIN
    INSERT INTO named_counts VALUES
        (old.start_ms / 60000, old.camera, old.label, NULL, NULL, -1),
        (new.start_ms / 60000, new.camera, new.label, NULL, NULL, 1);
END;

INSERT INTO named_counts
    SELECT start_ms / 60000, camera, label, NULL, NULL, count(*) FROM events GROUP BY 1, 2, 3;
