-- Times ending in _ms are milliseconds. start_ms and end_ms count from 1970 by a clock that may
-- have been wrong, and only label things. running_ms counts the time for which recorders have run
-- in this folder, and decides age. Ids give the order.

CREATE TABLE state (
    running_ms INTEGER NOT NULL,
    -- The sum of every bytes column, kept by the triggers.
    bytes INTEGER NOT NULL,
    -- The archive's size when the disk ran short. Lack of space never shrinks it below that.
    ceiling INTEGER
);
INSERT INTO state VALUES (0, 0, NULL);

CREATE TABLE recordings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    -- Null until the file is finished.
    duration_ms INTEGER,
    bytes INTEGER NOT NULL DEFAULT 0,
    eventful INTEGER NOT NULL DEFAULT 0,
    -- Mirrors the .keep file beside the recording.
    kept INTEGER NOT NULL DEFAULT 0,
    running_ms INTEGER NOT NULL
);
CREATE INDEX recordings_removable ON recordings (eventful, id) WHERE kept = 0;
CREATE INDEX recordings_kept ON recordings (bytes) WHERE kept = 1;
CREATE INDEX recordings_unfinished ON recordings (id) WHERE duration_ms IS NULL;

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    label TEXT NOT NULL,
    score REAL NOT NULL,
    start_ms INTEGER NOT NULL,
    -- Null while the event is open.
    end_ms INTEGER,
    duration_ms INTEGER NOT NULL,
    -- JSON arrays: of names, and of the box's edges in the snapshot.
    zones TEXT NOT NULL,
    box TEXT NOT NULL,
    snapshot TEXT,
    bytes INTEGER NOT NULL DEFAULT 0,
    running_ms INTEGER NOT NULL
);
CREATE INDEX events_by_age ON events (running_ms);
CREATE INDEX events_open ON events (id) WHERE end_ms IS NULL;

-- The recordings that show each event.
CREATE TABLE clips (
    event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    -- Where the event starts in it; null if it holds only the lead-in.
    offset_ms INTEGER,
    PRIMARY KEY (event, recording)
) WITHOUT ROWID;
CREATE INDEX clips_by_recording ON clips (recording);

CREATE TRIGGER recording_added AFTER INSERT ON recordings
    BEGIN UPDATE state SET bytes = bytes + new.bytes; END;
CREATE TRIGGER recording_resized AFTER UPDATE OF bytes ON recordings
    BEGIN UPDATE state SET bytes = bytes + new.bytes - old.bytes; END;
CREATE TRIGGER recording_removed AFTER DELETE ON recordings
    BEGIN UPDATE state SET bytes = bytes - old.bytes; END;
CREATE TRIGGER event_added AFTER INSERT ON events
    BEGIN UPDATE state SET bytes = bytes + new.bytes; END;
CREATE TRIGGER event_resized AFTER UPDATE OF bytes ON events
    BEGIN UPDATE state SET bytes = bytes + new.bytes - old.bytes; END;
CREATE TRIGGER event_removed AFTER DELETE ON events
    BEGIN UPDATE state SET bytes = bytes - old.bytes; END;
