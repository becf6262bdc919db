//! Follows the tracks of one camera: updates their events, the counts and the recorder.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use super::manual::ManualEvents;
use super::object::{CountedObject, ObjectContext};
use super::region_state::ResolvedRegions;
use super::store::{DetectionRecord, EventActivity, FrameDetections, ListPool};
use super::{DispatchSender, EventRules};
use crate::frame::SharedFrame;
use crate::labels::get_group;
use crate::time::MonotonicTime;
use crate::track::{Track, TrackSet};

/// A track without an event counts as motion for this long after each movement.
const MOTION_HOLD_TIME: Duration = Duration::from_millis(500);

/// Raises events from tracks. Under `OverflowPolicy::Drop` it never blocks. It allocates only for
/// a new object or a message.
#[derive(Debug)]
pub struct EventEngine {
    /// By track id.
    objects: BTreeMap<u64, CountedObject>,
    manual_events: ManualEvents,
    /// The time of the latest update.
    time: MonotonicTime,
    /// The width and height of the latest frame.
    frame_size: (usize, usize),
    context: ObjectContext,
    labels: Vec<Arc<str>>,
    list_pool: Arc<ListPool>,
}

impl EventEngine {
    /// Registers `rules` with the event bus. Updates are sent to `dispatch`.
    pub fn new(rules: Arc<EventRules>, dispatch: DispatchSender) -> Self {
        let labels = rules.classes.iter().map(|class| class.label.as_str());
        let is_rigid = labels.clone().map(|label| get_group(label) == Some("vehicle")).collect();
        let labels = labels.map(Arc::from).collect();
        let event_classes = rules.classes.iter().filter(|class| class.event_confidence.is_some());
        dispatch.context.bus.lock_counts().present =
            event_classes.map(|class| (class.label.clone(), 0)).collect();
        let manual_events = dispatch.context.bus.manual_events.clone();
        manual_events.set_event_ids(Some(dispatch.context.event_ids.clone()));
        let (regions, snapshot_pool, source, changes) = Default::default();
        let context =
            ObjectContext { rules, is_rigid, regions, snapshot_pool, dispatch, source, changes };
        let (objects, time, list_pool) = Default::default();
        let mut engine =
            Self { objects, manual_events, time, frame_size: (1, 1), context, labels, list_pool };
        engine.refresh_regions();
        engine
    }

    /// Sets the `source` of later messages: the video that the next frames come from.
    pub fn set_source_name(&mut self, name: impl Into<String>) {
        self.context.source = Some(name.into());
    }

    /// Starts, updates and ends events, given all `tracks` after the detections of `frame`.
    pub fn update_events(&mut self, tracks: &TrackSet, frame: &SharedFrame) {
        self.remove_untracked_objects(tracks);
        let Self { objects, context, .. } = self;
        context.snapshot_pool.needs_jpegs = context.dispatch.context.needs_jpegs();
        if context.snapshot_pool.is_exhausted() || context.dispatch.is_full() {
            context.dispatch.flush();
        }
        for track in tracks.iter() {
            let Some(id) = track.id() else { continue };
            let object = match objects.entry(id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    match CountedObject::from_track(track, tracks, frame, context) {
                        Some(object) => entry.insert(object),
                        None => continue,
                    }
                }
            };
            object.update_from_track(track, frame, context);
        }
        (self.time, self.frame_size) = (frame.metadata.time, (frame.width(), frame.height()));
        self.manual_events.update_events(self.time, Some(frame), false, &mut self.context);
        self.update_counts(tracks);
        if let Some(store) = &self.context.dispatch.context.store {
            store.store_detections(self.collect_detections(tracks));
        }
    }

    /// Ends the events whose track is not in `tracks`, while the source has no signal.
    pub fn update_without_frame(&mut self, tracks: &TrackSet) {
        self.remove_untracked_objects(tracks);
        self.time = self.time.max(tracks.time);
        self.manual_events.update_events(self.time, None, false, &mut self.context);
        let Self { objects, time, context, .. } = self;
        objects.values_mut().for_each(|object| object.update_without_frame(*time, context));
        self.update_counts(tracks);
        // A manual event still gets its clip, from the pre-roll or from a stream that passes through.
        if let Some(store) = &self.context.dispatch.context.store {
            let detections = self.collect_detections(&TrackSet::default());
            if !detections.events.is_empty() {
                store.store_detections(detections);
            }
        }
    }

    /// Ends every open event, at the end of a run or of one video.
    pub fn end_all_events(&mut self) {
        self.update_without_frame(&TrackSet::default());
        self.manual_events.update_events(self.time, None, true, &mut self.context);
        self.context.dispatch.flush();
    }

    fn remove_untracked_objects(&mut self, tracks: &TrackSet) {
        self.refresh_regions();
        for (_, mut object) in self.objects.extract_if(.., |&id, _| !tracks.contains_id(id)) {
            object.end_event(object.is_lost, &mut self.context);
        }
    }

    fn refresh_regions(&mut self) {
        let ObjectContext { rules, regions, dispatch, .. } = &mut self.context;
        let mut set = Arc::clone(&regions.set);
        if rules.regions.refresh_regions(&mut set) {
            self.objects.values_mut().for_each(|it| it.regions.replace_regions(&regions.set, &set));
            dispatch.context.bus.lock_counts().replace_regions(&set);
            let labels = Vec::from_iter(rules.classes.iter().map(|class| class.label.clone()));
            *regions = ResolvedRegions::new(set, &labels);
        }
    }

    /// An object that is only remembered as hidden is not counted.
    fn update_counts(&self, tracks: &[Track]) {
        let counts = &mut *self.context.dispatch.context.bus.lock_counts();
        counts.present.values_mut().chain(counts.zones.values_mut()).for_each(|count| *count = 0);
        counts.zone_classes.values_mut().flat_map(BTreeMap::values_mut).for_each(|it| *it = 0);
        for object in tracks.iter().filter_map(|track| self.objects.get(&track.id()?)) {
            let (label, mut is_in_zone) = (&*self.labels[object.class], false);
            let zones = counts.zones.values_mut().zip(counts.zone_classes.values_mut());
            for (index, (count, class_counts)) in zones.enumerate() {
                if object.regions.is_in_zone(index) {
                    is_in_zone = true;
                    *count += 1;
                    class_counts.get_mut(label).into_iter().for_each(|count| *count += 1);
                }
            }
            if (is_in_zone || object.get_event_id().is_some() || !self.context.rules.require_zone)
                && let Some(count) = counts.present.get_mut(label)
            {
                *count += 1;
            }
        }
    }

    fn collect_detections(&self, tracks: &TrackSet) -> FrameDetections {
        let (time, (width, height)) = (self.time, self.frame_size);
        let lists = self.list_pool.lock().ok().and_then(|mut pool| pool.pop());
        let (mut detections, mut events) = lists.unwrap_or_default();
        let mut motion_start = tracks.untracked_motion_start;
        for track in tracks.iter() {
            let event = track.id().and_then(|id| self.objects.get(&id)?.event.as_ref());
            let last_moved = track.movement().last_moved;
            let is_moving = last_moved.is_some_and(|moved| time - moved <= MOTION_HOLD_TIME);
            events.extend(event.and_then(|event| {
                let (start, last_present) = (event.start.0, event.last_present);
                let is_active = is_moving || !track.is_lost();
                Some(EventActivity { event: event.id?, start, last_present, is_active })
            }));
            let threshold = self.context.rules.classes[track.class()].confidence;
            // A fox may be tracked as another class, or with too low a score.
            if is_moving && event.is_none() && track.is_confirmed() && track.score() >= threshold {
                motion_start.get_or_insert(time);
            }
            let detection =
                track.detection().filter(|it| track.is_drawable() && it.score >= threshold);
            detections.extend(detection.map(|detection| DetectionRecord {
                class: track.class(),
                label: Arc::clone(&self.labels[track.class()]),
                score: detection.score,
                bounds: detection.round_edges(),
                track: track.id(),
                event: event.and_then(|event| event.id),
            }));
        }
        self.manual_events.collect_activities(&mut events);
        let pool = Arc::downgrade(&self.list_pool);
        FrameDetections { time, width, height, detections, events, motion_start, pool }
    }
}

impl Drop for EventEngine {
    fn drop(&mut self) {
        self.manual_events.set_event_ids(None);
        self.end_all_events();
    }
}
