-- Each filter of a listing has an index, in the order of the listing.
CREATE INDEX events_by_label ON events (label, start_ms);
CREATE INDEX events_by_zones ON events (zones, start_ms);
CREATE INDEX events_by_lines ON events (lines, start_ms);
-- The longest event bounds the starts of those that end after a given time.
CREATE INDEX events_by_length ON events (end_ms - start_ms);
