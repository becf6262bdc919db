//! Manual events, which a doorbell or a sensor starts instead of a track.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;

use super::active_event::ActiveEvent;
use super::object::ObjectContext;
use super::store::EventActivity;
use super::{EventIds, EventKind};
use crate::frame::SharedFrame;
use crate::thread::lock;
use crate::time::MonotonicTime;

/// The limit on a label's length, in characters.
const MAX_LABEL_LENGTH: usize = 64;
/// The limit on the duration of one request.
const MAX_DURATION: Duration = Duration::from_hours(1);
/// The limit on the manual events of one camera that are open at once.
const MAX_OPEN_EVENTS: usize = 16;

/// Why a manual event was not started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum ManualEventError {
    #[error("`label` must have 1 to {MAX_LABEL_LENGTH} characters, and no control characters")]
    InvalidLabel,
    #[error("`duration` must be above 0 and at most {} seconds", MAX_DURATION.as_secs())]
    InvalidDuration,
    #[error("the camera already has {MAX_OPEN_EVENTS} open manual events; wait until one ends")]
    TooManyEvents,
    #[error("the camera raises no events: it has stopped, or runs without a detector")]
    Unavailable,
}

/// The manual events of one camera, shared by its engine and the servers.
#[derive(Clone, Debug, Default)]
pub struct ManualEvents(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// `None` while the camera has no engine.
    event_ids: Option<EventIds>,
    events: Vec<ManualEvent>,
}

#[derive(Debug)]
struct ManualEvent {
    id: i64,
    label: String,
    /// The duration of a request that the engine has not applied.
    requested_duration: Option<Duration>,
    end: MonotonicTime,
    /// `None` until the engine's next update.
    event: Option<ActiveEvent>,
}

impl ManualEvents {
    /// Accepts requests while `event_ids` is set.
    pub fn set_event_ids(&self, event_ids: Option<EventIds>) {
        lock(&self.0).event_ids = event_ids;
    }

    /// Returns the id of a new event, or of the open event with this `label`, which is extended.
    pub fn request_event(&self, label: &str, seconds: f64) -> Result<i64, ManualEventError> {
        let label = label.trim();
        if !(1..=MAX_LABEL_LENGTH).contains(&label.chars().count())
            || label.contains(char::is_control)
        {
            return Err(ManualEventError::InvalidLabel);
        }
        let duration = Duration::try_from_secs_f64(seconds).ok();
        let duration = duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION);
        let requested_duration = Some(duration.ok_or(ManualEventError::InvalidDuration)?);
        let State { event_ids, events } = &mut *lock(&self.0);
        let event_ids = event_ids.as_ref().ok_or(ManualEventError::Unavailable)?;
        if let Some(open) = events.iter_mut().find(|open| open.label == label) {
            open.requested_duration = open.requested_duration.max(requested_duration);
            return Ok(open.id);
        } else if events.len() >= MAX_OPEN_EVENTS {
            return Err(ManualEventError::TooManyEvents);
        }
        let (id, label, end) = (event_ids.allocate_id(), label.into(), MonotonicTime::default());
        events.push(ManualEvent { id, label, requested_duration, end, event: None });
        Ok(id)
    }

    /// Starts the requested events at `now`, and ends those that are due, or all if `is_final`.
    /// There is no `frame` while the source has no signal.
    pub fn update_events(
        &self,
        now: MonotonicTime,
        frame: Option<&SharedFrame>,
        is_final: bool,
        context: &mut ObjectContext,
    ) {
        lock(&self.0).events.retain_mut(|manual| {
            let ManualEvent { id, label, requested_duration, end, event } = manual;
            if let Some(duration) = requested_duration.take() {
                *end = (*end).max(now + duration);
            }
            let is_new = event.is_none();
            let event = event.get_or_insert_with(|| {
                let wall_time = frame.map_or_else(Timestamp::now, |it| it.metadata.wall_time);
                ActiveEvent::create_manual(*id, (now, wall_time))
            });
            event.last_present = now.min(*end).max(event.last_present);
            let has_new_snapshot =
                frame.is_some_and(|it| event.set_first_snapshot(it, &mut context.snapshot_pool));
            let is_over = is_final || now >= *end;
            let changes = [is_new.then_some(EventKind::Start), is_over.then_some(EventKind::End)];
            let changes = Vec::from_iter(changes.into_iter().flatten());
            if has_new_snapshot || !changes.is_empty() {
                let update = event.create_update(&changes, event.last_present, label, None);
                context.dispatch.send_update(update);
            }
            !is_over
        });
    }

    /// Appends the open events to `activities`.
    pub fn collect_activities(&self, activities: &mut Vec<EventActivity>) {
        activities.extend(lock(&self.0).events.iter().filter_map(|manual| {
            let ActiveEvent { start: (start, _), last_present, .. } = *manual.event.as_ref()?;
            Some(EventActivity { event: manual.id, start, last_present, is_active: true })
        }));
    }
}
