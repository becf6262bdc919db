//! The statistics of the demo's panel.

use std::cmp::Reverse;
use std::time::Duration;

use pisight_overlay::{LabeledBox, Overlay, Panel, PanelCell};

use crate::event::EventBus;
use crate::metrics::Stats;
use crate::time::MonotonicTime;

/// Values that change more often cannot be read.
const UPDATE_INTERVAL: Duration = Duration::from_millis(400);

/// The panel, and when it was last updated.
#[derive(Debug, Default)]
pub(super) struct PanelState {
    panel: Panel,
    last_update: Option<MonotonicTime>,
}

impl PanelState {
    /// Returns the panel for the frame at `now`, which shows `boxes`.
    pub fn update_panel(
        &mut self,
        now: MonotonicTime,
        boxes: &[LabeledBox],
        overlay: &Overlay,
        stats: &Stats,
        event_bus: &EventBus,
    ) -> &Panel {
        if self.last_update.is_none_or(|time| now - time >= UPDATE_INTERVAL) {
            self.last_update = Some(now);
            self.panel =
                Panel { left: count_classes(boxes, overlay), right: list_totals(stats, event_bus) };
        }
        &self.panel
    }
}

/// Returns the number of `boxes`, and then that of each class, most frequent first.
fn count_classes(boxes: &[LabeledBox], overlay: &Overlay) -> Vec<PanelCell> {
    let mut classes = Vec::from_iter(boxes.iter().map(|it| it.class));
    classes.sort_unstable();
    let mut groups = Vec::from_iter(classes.chunk_by(usize::eq));
    groups.sort_by_key(|group| Reverse(group.len()));
    let cells = groups.iter().map(|group| create_cell(group.len(), overlay.get_name(group[0])));
    [create_cell(boxes.len(), "in view")].into_iter().chain(cells).collect()
}

/// Returns them from right to left.
fn list_totals(stats: &Stats, event_bus: &EventBus) -> Vec<PanelCell> {
    let (snapshot, counts) = (stats.take_snapshot(), event_bus.get_counts());
    let mut cells = vec![
        create_cell(format!("{:.1} ms", snapshot.inference.as_secs_f32() * 1000.0), "detector"),
        create_cell(format!("{:.0}", snapshot.capture_fps), "fps"),
        create_cell(counts.events, "visitors"),
    ];
    for (line, crossings) in counts.lines.iter().rev() {
        let directions = crossings.get_directions().into_iter().rev();
        cells.extend(directions.map(|(name, count)| create_cell(count, format!("{line} {name}"))));
    }
    cells
}

fn create_cell(value: impl ToString, caption: impl Into<String>) -> PanelCell {
    PanelCell { value: value.to_string(), caption: caption.into() }
}
