//! The text, image and link of a notification, and its form as a request to ntfy.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pisight_pipeline::codec::encode_jpeg;
use pisight_pipeline::event::{EventMessage, HealthCheck, HealthMessage};
use pisight_pipeline::frame::Frame;
use pisight_pipeline::output::crop_around_object;
use pisight_pipeline::test_scene::TestScene;
use url::Url;

use super::endpoint::Request;

/// The maximum size of an image. At about 50 kB it is far below the attachment limits.
const IMAGE_SIZE: (u32, u32) = (800, 450);
/// ntfy rejects a title above 1 kB.
const MAX_TITLE_BYTES: usize = 1000;
/// ntfy turns a message above 4096 bytes into an attachment.
const MAX_TEXT_BYTES: usize = 2000;

/// What notifications say about the machine that sends them.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Its name, for an alert that concerns no single camera.
    pub name: String,
    /// Without it, notifications have no link.
    pub web_url: Option<Url>,
    /// Whether events are stored, and so have a page.
    pub is_recording: bool,
}

#[derive(Debug, Default)]
pub(super) struct Notification {
    pub title: String,
    text: String,
    pub link: Option<String>,
    image: Option<Vec<u8>>,
    /// Whether it reports a failure, which phones announce more insistently.
    is_failure: bool,
}

impl Site {
    fn format_link(&self, route: &str) -> Option<String> {
        let mut url = self.web_url.clone()?;
        url.set_fragment(Some(route));
        Some(url.into())
    }

    fn format_live_link(&self, camera: &str) -> Option<String> {
        match camera {
            "" => self.format_link("/live"),
            _ => self.format_link(&format!(
                "/live?camera={}",
                utf8_percent_encode(camera, NON_ALPHANUMERIC)
            )),
        }
    }
}

impl Notification {
    /// Describes a group of `events` on one camera. The first gives the image and the link.
    pub fn from_events(events: &[EventMessage], site: &Site) -> Self {
        let first = &events[0];
        let link = match site.is_recording {
            true => site.format_link(&format!("/event?id={}", first.id)),
            false => site.format_live_link(&first.camera),
        };
        let text = match first.position {
            Some(seconds) => format!("{seconds:.1} s into the video"),
            None => format_time(first.time),
        };
        Self {
            title: format_title(events),
            text,
            link,
            image: crop_image(events),
            is_failure: false,
        }
    }

    pub fn from_health(health: &HealthMessage, site: &Site) -> Self {
        let [failure, recovery] = match health.check {
            HealthCheck::Signal => ["Signal lost", "Signal restored"],
            HealthCheck::Covered => ["Camera covered", "Camera uncovered"],
            HealthCheck::Frozen => ["Image frozen", "Image no longer frozen"],
            HealthCheck::Disk => ["Recording failed", "Recording resumed"],
        };
        let name = if health.camera.is_empty() { &site.name } else { &health.camera };
        Self {
            title: format!("{} at {name}", if health.healthy { recovery } else { failure }),
            text: format!("{}: {}", format_time(health.time), health.detail),
            link: site.format_live_link(&health.camera),
            image: None,
            is_failure: !health.healthy,
        }
    }

    /// Its image is the test scene.
    pub fn create_test(site: &Site) -> Self {
        let mut frame = Frame::default();
        TestScene::new(IMAGE_SIZE.0 as usize, IMAGE_SIZE.1 as usize)
            .render_frame(Duration::ZERO, &mut frame);
        Self {
            title: format!("Test alert from {}", site.name),
            text: format_time(Timestamp::now()),
            link: site.format_live_link(""),
            image: encode_jpeg(&frame, 80).ok(),
            is_failure: false,
        }
    }

    pub fn into_request(self) -> Request {
        let Self { title, text, link, image, is_failure } = self;
        let (title, text) =
            (truncate_text(&title, MAX_TITLE_BYTES), truncate_text(&text, MAX_TEXT_BYTES));
        let mut headers = vec![("Title", encode_header(title))];
        headers.extend(link.map(|link| ("Click", encode_header(&link))));
        if is_failure {
            headers.extend([("Priority", "high".into()), ("Tags", "warning".into())]);
        }
        let text_request = Request { headers: headers.clone(), body: text.into(), fallback: None };
        let Some(body) = image else { return text_request };
        headers.extend([("Message", encode_header(text)), ("Filename", "snapshot.jpg".into())]);
        Request { headers, body, fallback: Some(Box::new(text_request)) }
    }
}

/// Returns a title such as "Person (2) and dog in drive, at garden".
fn format_title(events: &[EventMessage]) -> String {
    let labels =
        list_distinct(events.iter().map(|event| &event.label)).into_iter().map(
            |label| match events.iter().filter(|event| event.label == label).count() {
                1 => label,
                count => format!("{label} ({count})"),
            },
        );
    let labels = join_names(labels.collect());
    let mut characters = labels.chars();
    let mut title = String::from_iter(characters.next().into_iter().flat_map(char::to_uppercase));
    title.extend(characters);
    let zones = list_distinct(events.iter().flat_map(|event| &event.zones));
    if !zones.is_empty() {
        title += &format!(" in {},", join_names(zones));
    }
    let file_name = events[0].source.as_deref().and_then(|path| path.rsplit('/').next());
    format!("{title} at {}", file_name.unwrap_or(&events[0].camera))
}

fn list_distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).cloned().collect()
}

fn join_names(mut names: Vec<String>) -> String {
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

/// A delayed notification shows the time of its delivery, so the text has that of its event.
fn format_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%a %-d %b, %H:%M:%S").to_string()
}

/// Crops the first snapshot to the objects of `events` that share it.
fn crop_image(events: &[EventMessage]) -> Option<Vec<u8>> {
    let jpeg = events.iter().find_map(|event| event.jpeg.as_ref())?;
    let members =
        events.iter().filter(|it| it.jpeg.as_ref().is_some_and(|it| Arc::ptr_eq(it, jpeg)));
    let bounds = members
        .map(|event| event.bounds)
        .reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])])?;
    crop_around_object(jpeg, bounds, IMAGE_SIZE)
}

fn truncate_text(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Encodes `text` by RFC 2047, unless it is printable ASCII that cannot be mistaken for that form.
fn encode_header(text: &str) -> String {
    match text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && !text.contains("=?") {
        true => text.to_owned(),
        false => format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(text)),
    }
}
