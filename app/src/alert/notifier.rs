//! Selects the events that notify a phone, and merges those that arrive together.

use std::collections::HashMap;
use std::time::Duration;

use pisight_pipeline::event::EventMessage;
use pisight_pipeline::labels::matches_label;

use super::limits::{AlertLimits, Cooldown, ExcludedEvents, get_event_time};

const DEFAULT_COOLDOWN: Duration = Duration::from_mins(1);
/// How long a notification waits for the other members of its group.
const HOLD_TIME: Duration = Duration::from_millis(200);
/// An event that follows a group's first by less than this belongs to the group.
const GROUP_INTERVAL: Duration = Duration::from_secs(2);

/// Times are monotonic, from any fixed origin.
pub(super) struct Notifier {
    cameras: HashMap<String, CameraState>,
    excluded_events: ExcludedEvents,
    /// Groups that a later one replaced before their deadline.
    due_groups: Vec<Vec<EventMessage>>,
}

struct CameraState {
    limits: AlertLimits,
    cooldown: Cooldown,
    group: Option<Group>,
}

struct Group {
    /// At least one. After the notification they have no JPEGs.
    events: Vec<EventMessage>,
    start: Duration,
    /// When its notification is due. `None` once it is sent.
    deadline: Option<Duration>,
}

impl Notifier {
    pub fn new(limits: &[AlertLimits]) -> Self {
        let cameras = limits.iter().map(|limits| {
            let cooldown = Cooldown::new(limits.cooldown.unwrap_or(DEFAULT_COOLDOWN));
            (limits.camera.clone(), CameraState { limits: limits.clone(), cooldown, group: None })
        });
        Self {
            cameras: cameras.collect(),
            excluded_events: ExcludedEvents::default(),
            due_groups: Vec::new(),
        }
    }

    pub fn add_event(&mut self, event: &EventMessage, is_armed: impl Fn() -> bool, now: Duration) {
        let Some(CameraState { limits, cooldown, group }) = self.cameras.get_mut(&event.camera)
        else {
            return;
        };
        if !self.excluded_events.check_trigger(event, limits) || !is_armed() {
            return;
        }
        let time = get_event_time(event, now);
        let is_current = |group: &&mut Group| {
            group.events[0].source == event.source && time.abs_diff(group.start) < GROUP_INTERVAL
        };
        match group.as_mut().filter(is_current) {
            Some(Group { events, deadline: Some(_), .. }) => {
                cooldown.try_start(event, now);
                events.push(event.clone());
            }
            // A notification about a bird must not hide a person or the doorbell.
            Some(Group { events, .. })
                if !has_priority(event) || events.iter().any(|it| it.label == event.label) => {}
            _ if cooldown.try_start(event, now) => {
                let (events, deadline) = (vec![event.clone()], Some(now + HOLD_TIME));
                let previous = group.replace(Group { events, start: time, deadline });
                self.due_groups
                    .extend(previous.filter(|it| it.deadline.is_some()).map(|it| it.events));
            }
            _ => {}
        }
    }

    /// Returns when the next group is due.
    pub fn get_deadline(&self) -> Option<Duration> {
        self.cameras.values().filter_map(|camera| camera.group.as_ref()?.deadline).min()
    }

    /// Returns the events of each notification that is due at `now`, those with priority first.
    pub fn take_due_groups(&mut self, now: Duration) -> Vec<Vec<EventMessage>> {
        let mut due_groups = std::mem::take(&mut self.due_groups);
        for group in self.cameras.values_mut().filter_map(|camera| camera.group.as_mut()) {
            if group.deadline.take_if(|deadline| *deadline <= now).is_some() {
                due_groups.push(group.events.clone());
                group.events.iter_mut().for_each(|event| event.jpeg = None);
            }
        }
        due_groups.iter_mut().for_each(|events| events.sort_by_key(|it| !has_priority(it)));
        due_groups
    }
}

fn has_priority(event: &EventMessage) -> bool {
    event.manual || matches_label("person", &event.label)
}
