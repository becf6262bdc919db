//! Composes the frames of several cameras into one, each labeled with its name.

use std::time::Duration;

use crossbeam_channel::TryRecvError;

use crate::annotate::{Annotator, OverlayConfig};
use crate::broadcast::Subscription;
use crate::frame::{Colorimetry, Frame, FramePool, Resizer, SharedFrame, fit_size};
use crate::geometry::Rect;
use crate::output::{CameraOutputs, FrameBroadcast};
use crate::thread::ThreadHandle;

const SIZE: (usize, usize) = (1920, 1080);
/// Between compositions, each of which takes the newest frame of every camera.
const INTERVAL: Duration = Duration::from_micros(33_333);

/// One camera's part of the grid.
struct Cell {
    frames: Subscription<SharedFrame>,
    bounds: Rect,
    label: Annotator,
    resizer: Resizer,
    scaled: Frame,
}

/// Returns the composed frames, until every camera has stopped.
pub(super) fn start_grid(cameras: &[CameraOutputs]) -> Subscription<SharedFrame> {
    let create_cell = |(index, camera): (usize, &CameraOutputs)| {
        let caption = camera.name.clone();
        Cell {
            frames: camera.display_frames.subscribe_latest(),
            bounds: get_cell_bounds(index, cameras.len()),
            label: Annotator::new(OverlayConfig { caption, ..Default::default() }, &camera.stats),
            resizer: Resizer::default(),
            scaled: Frame::default(),
        }
    };
    let cells = cameras.iter().enumerate().map(create_cell).collect();
    let output = FrameBroadcast::default();
    let subscription = output.subscribe_latest();
    ThreadHandle::spawn("grid", move || compose_frames(cells, &output));
    subscription
}

fn compose_frames(mut cells: Vec<Cell>, output: &FrameBroadcast) {
    let mut grid = Frame::new(SIZE.0, SIZE.1, Colorimetry::default());
    // One is shown, one is queued and one is written.
    let mut pool = FramePool::new(3);
    let ticks = crossbeam_channel::tick(INTERVAL);
    while !cells.is_empty() && output.has_subscribers() && ticks.recv().is_ok() {
        let mut is_changed = false;
        cells.retain_mut(|cell| {
            let received = cell.frames.try_recv();
            match &received {
                Ok(frame) => cell.draw_frame(frame, &mut grid),
                Err(TryRecvError::Disconnected) => cell.clear(&mut grid),
                Err(TryRecvError::Empty) => return true,
            }
            is_changed = true;
            received.is_ok()
        });
        if is_changed && let Some(mut copy) = pool.acquire_frame() {
            copy.copy_from(&grid);
            output.publish(&copy.into_shared());
        }
    }
    output.close();
}

impl Cell {
    fn draw_frame(&mut self, frame: &Frame, grid: &mut Frame) {
        let Rect { left, top, width, height } = self.bounds;
        let size = fit_size((frame.width(), frame.height()), (width, height));
        if size != (self.scaled.width(), self.scaled.height()) {
            self.clear(grid);
        }
        self.resizer.resize_into(frame, size, &mut self.scaled);
        self.scaled = std::mem::take(&mut self.scaled).into_colorimetry(grid.colorimetry);
        self.label.annotate_image_frame(&mut self.scaled, &[]);
        let (left, top) = (left + (width - size.0) / 2, top + (height - size.1) / 2);
        copy_into(&self.scaled, grid, left & !1, top & !1);
    }

    fn clear(&self, grid: &mut Frame) {
        let Rect { left, top, width, height } = self.bounds;
        copy_into(&Frame::new(width, height, grid.colorimetry), grid, left, top);
    }
}

/// Returns even bounds. The grid has as many columns as rows, or one more.
fn get_cell_bounds(index: usize, count: usize) -> Rect {
    let column_count = (count - 1).isqrt() + 1;
    let (width, height) =
        ((SIZE.0 / column_count) & !1, (SIZE.1 / count.div_ceil(column_count)) & !1);
    Rect { left: index % column_count * width, top: index / column_count * height, width, height }
}

/// `left` and `top` are even.
fn copy_into(source: &Frame, grid: &mut Frame, left: usize, top: usize) {
    let planes = source.planes().into_iter().zip(grid.planes_mut());
    for ((source, mut destination), divisor) in planes.zip([1, 2, 2]) {
        for (index, row) in (top / divisor..).zip(source.rows()) {
            destination.row_mut(index)[left / divisor..][..row.len()].copy_from_slice(row);
        }
    }
}
