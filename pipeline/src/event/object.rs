//! One counted object, and when its events start and end.

use std::sync::Arc;
use std::time::Duration;

use super::active_event::ActiveEvent;
use super::region_state::{RegionState, ResolvedRegions};
use super::snapshot::SnapshotPool;
use super::{DispatchSender, EventKind, EventRules};
use crate::frame::{Frame, SharedFrame};
use crate::geometry::BoxExt;
use crate::time::MonotonicTime;
use crate::track::{Movement, Track, get_bottom_center};

/// The track age at which an object is counted. False positives are shorter.
const MIN_TRACK_AGE: Duration = Duration::from_millis(250);
/// A box with more of its area within an older one of its class may show only legs or a trailer.
const MIN_PART_FRACTION: f32 = 0.7;
/// An event ends once its object has been motionless for this long.
const REST_TIMEOUT: Duration = Duration::from_secs(60);
/// The score from which a slight shift is enough for an event.
const MIN_SHIFT_SCORE: f32 = 0.6;
/// The score must be reached this soon after the shift, since a doubtful score peaks now and then.
const MAX_SHIFT_AGE: Duration = Duration::from_secs(2);
/// From this track age on, the mean score must reach this value too.
const LATE_SHIFT_AGE: Duration = Duration::from_secs(20);
const MIN_LATE_SHIFT_SCORE: f32 = 0.7;

/// What the objects of one camera share.
#[derive(Debug)]
pub struct ObjectContext {
    pub rules: Arc<EventRules>,
    /// For each class, whether it is a vehicle, which cannot shift without traveling.
    pub is_rigid: Vec<bool>,
    pub regions: ResolvedRegions,
    pub snapshot_pool: SnapshotPool,
    pub dispatch: DispatchSender,
    pub source: Option<String>,
    /// Empty between updates.
    pub changes: Vec<EventKind>,
}

/// A track of an event class that has reached its score. It need not have moved.
#[derive(Debug)]
pub struct CountedObject {
    pub class: usize,
    pub regions: RegionState,
    pub event: Option<ActiveEvent>,
    /// Whether it was missed when it was last examined.
    pub is_lost: bool,
    /// The end of its previous event, if it had one.
    last_end: Option<MonotonicTime>,
}

impl CountedObject {
    /// Returns `None` while `track` does not qualify, or may be a part of another of `tracks`.
    pub fn from_track(
        track: &Track,
        tracks: &[Track],
        frame: &Frame,
        context: &ObjectContext,
    ) -> Option<Self> {
        let (first_seen, first_bounds) = track.first_seen();
        let is_whole = |other: &Track| {
            other.class() == track.class()
                && !(other.is_lost() && other.is_stationary())
                && other.first_seen().0 < first_seen
                && track.bounds().compute_fraction_within(&other.bounds()) > MIN_PART_FRACTION
        };
        let qualifies = track.score() >= context.rules.classes[track.class()].event_confidence?
            && track.is_established()
            && !track.is_lost()
            && frame.metadata.time - first_seen >= MIN_TRACK_AGE
            && !tracks.iter().any(is_whole);
        qualifies.then(|| {
            // It may have crossed a line before it was confirmed.
            let origin = get_bottom_center(&first_bounds, frame.width(), frame.height());
            let regions = RegionState::new(origin, &context.regions.set);
            Self { class: track.class(), regions, event: None, is_lost: false, last_end: None }
        })
    }

    /// Applies the state of `track` in `frame`, and sends the resulting messages.
    pub fn update_from_track(
        &mut self,
        track: &Track,
        frame: &SharedFrame,
        context: &mut ObjectContext,
    ) {
        let ObjectContext { rules, regions, snapshot_pool, dispatch, changes, .. } = context;
        let (now, size) = (frame.metadata.time, (frame.width(), frame.height()));
        self.is_lost = track.is_lost();
        if rules.classes[track.class()].event_confidence.is_some() {
            self.class = track.class();
        }
        if track.detection().is_some() || (track.is_stationary() && !self.is_lost) {
            self.regions.update_position((self.class, &track.bounds()), size, now, regions);
        }
        let Movement { last_moved, last_shifted } = track.movement();
        let last_shifted = last_shifted.filter(|_| !context.is_rigid[self.class]);
        let is_at_rest = last_moved.max(last_shifted).is_none_or(|time| now - time >= REST_TIMEOUT);
        // A zone's dwell time may be longer than the timeout.
        if is_at_rest && !(self.event.is_some() && self.regions.has_pending_entry()) {
            self.last_end = self.event.as_ref().map_or(self.last_end, |_| Some(now));
            return self.end_event(false, context);
        }
        let min_score = rules.classes[self.class].event_confidence.unwrap_or(1.0);
        let is_first_shift = self.last_end.is_none()
            && last_shifted.is_some_and(|time| now - time <= MAX_SHIFT_AGE)
            && is_confident(track, now);
        let is_triggered = (last_moved > self.last_end || is_first_shift)
            && track.score() >= min_score
            && !track.needs_verification();
        if self.event.is_none() && !is_triggered {
            return;
        }
        let event = self.event.get_or_insert_default();
        event.update_from_track(track, frame);
        self.regions.report_changes(self.class, now, regions, changes);
        if event.id.is_none() {
            event.set_start(track, &frame.metadata);
            if !rules.require_zone || changes.iter().any(|it| matches!(it, EventKind::Zone { .. }))
            {
                event.id = Some(dispatch.context.event_ids.allocate_id());
                changes.insert(0, EventKind::Start);
            }
        }
        if event.id.is_some() {
            event.update_best_snapshot(track, frame, snapshot_pool);
        }
        if !changes.is_empty() || event.is_snapshot_due(now) {
            context.send_changes(event, self.class, now);
        }
    }

    /// Ends its event if, without a signal, it has not been seen for the rest timeout at `now`.
    pub fn update_without_frame(&mut self, now: MonotonicTime, context: &mut ObjectContext) {
        if self.event.as_ref().is_some_and(|event| now - event.last_present >= REST_TIMEOUT) {
            self.last_end = Some(now);
            self.end_event(false, context);
        }
    }

    /// Ends its event, if it has one. An object that `is_gone` also exits its zones.
    pub fn end_event(&mut self, is_gone: bool, context: &mut ObjectContext) {
        let Some(mut event) = self.event.take() else { return };
        self.regions.report_final_changes(
            self.class,
            is_gone,
            &context.regions,
            &mut context.changes,
        );
        context.changes.extend(event.id.map(|_| EventKind::End));
        let time = event.last_present;
        context.send_changes(&mut event, self.class, time);
    }

    /// Returns the id of its event, once that has started.
    pub fn get_event_id(&self) -> Option<i64> {
        self.event.as_ref()?.id
    }
}

/// Whether `track` scores high enough at `now` for a shift to raise an event. Foliage also shifts,
/// and over a long time its false detections pass a test of the current score by chance.
fn is_confident(track: &Track, now: MonotonicTime) -> bool {
    let is_new = now - track.first_seen().0 < LATE_SHIFT_AGE;
    track.score() >= MIN_SHIFT_SCORE
        && (is_new || track.compute_mean_score() >= MIN_LATE_SHIFT_SCORE)
}

impl ObjectContext {
    fn send_changes(&mut self, event: &mut ActiveEvent, class: usize, time: MonotonicTime) {
        let (label, source) = (&self.rules.classes[class].label, self.source.as_deref());
        self.dispatch.send_update(event.create_update(&self.changes, time, label, source));
        self.changes.clear();
    }
}
