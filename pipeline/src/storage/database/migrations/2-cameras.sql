-- A camera is '' until the first camera of a run claims the row.
ALTER TABLE events ADD COLUMN camera TEXT NOT NULL DEFAULT '';
ALTER TABLE recordings ADD COLUMN camera TEXT NOT NULL DEFAULT '';

-- How a recording was made. Each is null in a row that was migrated, or rebuilt from its file.
ALTER TABLE recordings ADD COLUMN continuous INTEGER;
ALTER TABLE recordings ADD COLUMN has_overlay INTEGER;
ALTER TABLE recordings ADD COLUMN pre_roll_ms INTEGER;
ALTER TABLE recordings ADD COLUMN post_roll_ms INTEGER;
-- A JSON array of [first_ms, last_ms], from the start of the file.
ALTER TABLE recordings ADD COLUMN motion TEXT;

CREATE INDEX events_by_start ON events (start_ms);
CREATE INDEX events_by_camera ON events (camera, start_ms);
CREATE INDEX recordings_by_start ON recordings (start_ms);
CREATE INDEX recordings_by_camera ON recordings (camera, start_ms);
