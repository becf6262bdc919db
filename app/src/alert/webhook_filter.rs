//! Selects the messages that are posted to webhooks.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use pisight_pipeline::event::{EventKind, EventMessage, Message};

use super::limits::{AlertLimits, Cooldown, ExcludedEvents};

/// A webhook receives the `end` of an event exactly if it has received the `start`. After a crash
/// that is unknown, and it receives the `end`.
pub(super) struct WebhookFilter {
    cameras: HashMap<String, (AlertLimits, Cooldown)>,
    excluded_events: ExcludedEvents,
    /// By id, the `start` of each open event until it is posted, and `None` afterwards.
    open_events: HashMap<i64, Option<EventMessage>>,
}

impl WebhookFilter {
    pub fn new(limits: &[AlertLimits]) -> Self {
        let cameras = limits.iter().map(|limits| {
            let cooldown = Cooldown::new(limits.cooldown.unwrap_or_default());
            (limits.camera.clone(), (limits.clone(), cooldown))
        });
        Self {
            cameras: cameras.collect(),
            excluded_events: ExcludedEvents::default(),
            open_events: HashMap::new(),
        }
    }

    /// Returns the messages to post for `message`, which arrives at the monotonic time `now`.
    pub fn select_messages<'a>(
        &mut self,
        message: &'a Message,
        is_armed: impl Fn() -> bool,
        now: Duration,
    ) -> Vec<Cow<'a, Message>> {
        let Message::Event(event) = message else { return vec![Cow::Borrowed(message)] };
        let Some((limits, cooldown)) = self.cameras.get_mut(&event.camera) else { return vec![] };
        let (is_start, is_end) = (event.kind == EventKind::Start, event.kind == EventKind::End);
        let is_alert = self.excluded_events.check_trigger(event, limits)
            && is_armed()
            && cooldown.try_start(event, now);
        if is_start {
            let held_start = (!is_alert).then(|| EventMessage { jpeg: None, ..event.clone() });
            self.open_events.insert(event.id, held_start);
        }
        let mut selected = Vec::new();
        let is_selected = match self.open_events.get_mut(&event.id) {
            // A line crossing outside any event, or the `end` of an event from before a crash.
            None => limits.includes_event(event) && (is_end || is_armed()),
            Some(None) => is_end || is_armed(),
            Some(held_start) => {
                let start = held_start.take_if(|_| is_alert);
                selected.extend(start.map(|start| Cow::Owned(Message::Event(start))));
                is_alert
            }
        };
        if is_end {
            self.open_events.remove(&event.id);
        }
        selected.extend(is_selected.then_some(Cow::Borrowed(message)));
        selected
    }
}
