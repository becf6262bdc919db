//! Topic names.

pub(super) const OFFLINE: &str = "offline";
pub(super) const ONLINE: &str = "online";

/// Paths under the root topic of a camera.
pub(super) const EVENTS: &str = "events";
pub(super) const EVENT_START: &str = "event_start";
pub(super) const MANUAL_EVENT: &str = "manual_event";
pub(super) const SIGNAL: &str = "signal";
pub(super) const SNAPSHOT: &str = "snapshot";
/// Paths under the root topic of the process.
pub(super) const ARMED: &str = "armed";
pub(super) const SET_ARMED: &str = "armed/set";

/// The topics of one camera, or of the process.
#[derive(Clone)]
pub(super) struct Topics {
    pub name: String,
    slug: String,
    /// That of the process, since a connection has only one last will.
    pub availability_topic: String,
}

impl Topics {
    pub fn new(name: &str) -> Self {
        let slug = slugify(name);
        Self {
            name: name.to_owned(),
            availability_topic: format!("pisight/{slug}/availability"),
            slug,
        }
    }

    /// Returns the topics of the camera `name` in this process.
    pub fn for_camera(&self, name: &str) -> Self {
        Self { availability_topic: self.availability_topic.clone(), ..Self::new(name) }
    }

    pub fn format_root(&self) -> String {
        format!("pisight/{}", self.slug)
    }

    pub fn format_device_id(&self) -> String {
        format!("pisight-{}", self.slug)
    }

    pub fn format_topic(&self, path: &str) -> String {
        format!("{}/{path}", self.format_root())
    }
}

/// Returns the payload of a binary state.
pub(super) fn format_switch(is_on: bool) -> String {
    if is_on { "ON" } else { "OFF" }.to_owned()
}

/// Maps `name` to the characters that Home Assistant allows in a discovery topic.
pub(super) fn slugify(name: &str) -> String {
    let escape = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' => character.to_string(),
        _ if character.is_ascii() => "_".to_owned(),
        _ => format!("u{:04x}", u32::from(character)),
    };
    name.chars().map(escape).collect()
}
