//! One object's position relative to the zones and lines.

use std::sync::Arc;
use std::time::Duration;

use super::EventKind;
use crate::geometry::{ImageBox, NormalizedPoint};
use crate::labels::find_classes;
use crate::regions::RegionSet;
use crate::time::MonotonicTime;
use crate::track::get_bottom_center;

/// An object has left a zone once it has been outside for this long.
const ZONE_EXIT_DELAY: Duration = Duration::from_secs(1);
/// The distance past a line that completes a crossing, as a fraction of the shorter side of the
/// object's box. The hysteresis prevents repeated counts of an object on the line.
const LINE_MARGIN: f32 = 0.3;
/// The same distance when a track ends, so that a line near the border counts.
const FINAL_LINE_MARGIN: f32 = 0.1;

/// A [`RegionSet`] with the class indices of each zone and each line, in the set's order.
#[derive(Debug, Default)]
pub struct ResolvedRegions {
    pub set: Arc<RegionSet>,
    /// `None` stands for all classes.
    zone_classes: Vec<Option<Vec<usize>>>,
    line_classes: Vec<Option<Vec<usize>>>,
}

/// The state for each zone and each line, in the order of their [`ResolvedRegions`].
#[derive(Debug)]
pub struct RegionState {
    zones: Vec<Option<ZoneStay>>,
    lines: Vec<LineState>,
    position: NormalizedPoint,
    /// The shorter side of its box, as fractions of the frame's width and height.
    extent: [f32; 2],
}

#[derive(Clone, Copy, Debug)]
struct ZoneStay {
    since: MonotonicTime,
    outside_since: Option<MonotonicTime>,
    has_dwelled: bool,
    is_reported: bool,
}

#[derive(Clone, Copy, Debug)]
struct LineState {
    /// The last side on which it was beyond the margin.
    was_right: bool,
    /// Whether it last changed sides between the line's endpoints.
    is_between_ends: bool,
}

impl ResolvedRegions {
    pub fn new(set: Arc<RegionSet>, labels: &[String]) -> Self {
        let resolve = |names: &Vec<String>| {
            (!names.is_empty())
                .then(|| names.iter().flat_map(|it| find_classes(labels, it)).collect())
        };
        let zone_classes = set.zones.values().map(|zone| resolve(&zone.classes)).collect();
        let line_classes = set.lines.values().map(|line| resolve(&line.classes)).collect();
        Self { set, zone_classes, line_classes }
    }
}

impl RegionState {
    /// An object that was first seen at `position`.
    pub fn new(position: NormalizedPoint, regions: &RegionSet) -> Self {
        let mut state = Self { zones: vec![], lines: vec![], position, extent: [0.0; 2] };
        state.replace_regions(&RegionSet::default(), regions);
        state
    }

    /// Keeps the state of each zone by name, and of each line that has not been moved.
    pub fn replace_regions(&mut self, previous: &RegionSet, regions: &RegionSet) {
        let find_stay = |name| self.zones[previous.zones.keys().position(|it| it == name)?];
        self.zones = regions.zones.keys().map(find_stay).collect();
        let lines = regions.lines.values().map(|line| {
            let index = previous.lines.values().position(|it| *it.points == *line.points);
            let was_right = line.points.has_on_right(self.position);
            index.map_or(LineState { was_right, is_between_ends: false }, |index| self.lines[index])
        });
        self.lines = lines.collect();
    }

    /// Moves an object of `class` to `bounds`, in a frame of `width` by `height`.
    pub fn update_position(
        &mut self,
        (class, bounds): (usize, &ImageBox),
        (width, height): (usize, usize),
        now: MonotonicTime,
        regions: &ResolvedRegions,
    ) {
        let position = get_bottom_center(bounds, width, height);
        let previous = std::mem::replace(&mut self.position, position);
        self.extent = [width, height].map(|it| bounds.width().min(bounds.height()) / it as f32);
        let zones = regions.set.zones.values().zip(&regions.zone_classes);
        for ((zone, classes), state) in zones.zip(&mut self.zones) {
            if includes_class(classes, class) && zone.points.contains(position) {
                let new_stay = ZoneStay {
                    since: now,
                    outside_since: None,
                    has_dwelled: false,
                    is_reported: false,
                };
                let stay = state.get_or_insert(new_stay);
                stay.outside_since = None;
                stay.has_dwelled |= (now - stay.since).as_secs_f32() >= zone.dwell;
            } else if let Some(stay) = state {
                stay.outside_since.get_or_insert(now);
                state.take_if(|stay| !stay.is_reported && stay.has_ended(now));
            }
        }
        for (line, state) in regions.set.lines.values().zip(&mut self.lines) {
            if line.points.has_on_right(position) != line.points.has_on_right(previous) {
                state.is_between_ends = line.points.is_between_ends(previous, position);
            }
        }
    }

    /// Appends the entries, exits and crossings that have not been reported.
    pub fn report_changes(
        &mut self,
        class: usize,
        now: MonotonicTime,
        regions: &ResolvedRegions,
        changes: &mut Vec<EventKind>,
    ) {
        self.report_exits(|stay| stay.has_ended(now), regions, changes);
        for (name, stay) in regions.set.zones.keys().zip(&mut self.zones) {
            if let Some(stay) = stay.as_mut().filter(|it| it.has_dwelled && !it.is_reported) {
                stay.is_reported = true;
                changes.push(EventKind::Zone { zone: name.clone() });
            }
        }
        self.report_crossings(class, LINE_MARGIN, regions, changes);
    }

    /// Appends the changes that the end of an event completes. An object that `is_gone` has also
    /// left the zones that it was last in.
    pub fn report_final_changes(
        &mut self,
        class: usize,
        is_gone: bool,
        regions: &ResolvedRegions,
        changes: &mut Vec<EventKind>,
    ) {
        self.report_crossings(
            class,
            if is_gone { FINAL_LINE_MARGIN } else { LINE_MARGIN },
            regions,
            changes,
        );
        self.report_exits(|_| is_gone, regions, changes);
        self.zones.iter_mut().flatten().for_each(|stay| stay.is_reported = false);
    }

    /// Whether it has been in the zone at `index` for its dwell time, and has not left.
    pub fn is_in_zone(&self, index: usize) -> bool {
        self.zones[index].is_some_and(|stay| stay.has_dwelled)
    }

    /// Whether it is in a zone whose entry has yet to be reported.
    pub fn has_pending_entry(&self) -> bool {
        self.zones.iter().flatten().any(|stay| !stay.is_reported && stay.outside_since.is_none())
    }

    fn report_exits(
        &mut self,
        has_left: impl Fn(&ZoneStay) -> bool,
        regions: &ResolvedRegions,
        changes: &mut Vec<EventKind>,
    ) {
        for (name, state) in regions.set.zones.keys().zip(&mut self.zones) {
            if state.take_if(|stay| stay.is_reported && has_left(stay)).is_some() {
                changes.push(EventKind::ZoneExit { zone: name.clone() });
            }
        }
    }

    fn report_crossings(
        &mut self,
        class: usize,
        margin: f32,
        regions: &ResolvedRegions,
        changes: &mut Vec<EventKind>,
    ) {
        let NormalizedPoint { x, y } = self.position;
        let lines = regions.set.lines.iter().zip(&regions.line_classes);
        for (((name, line), classes), state) in lines.zip(&mut self.lines) {
            let is_right = line.points.has_on_right(self.position);
            if is_right == state.was_right {
                continue;
            }
            let measure = |x, y| line.points.compute_signed_distance(NormalizedPoint { x, y });
            let distance = measure(x, y);
            // Normalized coordinates stretch the axes differently.
            let extent = (measure(x + self.extent[0], y) - distance)
                .hypot(measure(x, y + self.extent[1]) - distance);
            if distance.abs() < margin * extent {
                continue;
            }
            state.was_right = is_right;
            if state.is_between_ends && includes_class(classes, class) {
                let direction = line.directions[usize::from(is_right)].clone();
                changes.push(EventKind::Line { line: name.clone(), direction });
            }
        }
    }
}

impl ZoneStay {
    fn has_ended(&self, now: MonotonicTime) -> bool {
        self.outside_since.is_some_and(|time| now - time >= ZONE_EXIT_DELAY)
    }
}

fn includes_class(classes: &Option<Vec<usize>>, class: usize) -> bool {
    classes.as_ref().is_none_or(|classes| classes.contains(&class))
}
