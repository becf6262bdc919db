//! Draws boxes, captions and statistics on frames and images.

mod captions;
mod config;
mod panel;
mod regions;
mod trails;

use std::sync::atomic::Ordering::Relaxed;

use captions::Captions;
pub use config::{OverlayConfig, OverlayStyle};
use panel::PanelState;
pub use pisight_overlay::Typeface;
use pisight_overlay::{
    Canvas, CaptionPosition, LabeledBox, Overlay, PixelEncoding, Plane, Scene, Stroke, TextSize,
    get_palette_color,
};
use regions::RegionDrawing;
use trails::Trails;

use crate::frame::{ColorRange, Frame, FrameMetadata, Resizer, RgbImage, SharedFrame};
use crate::geometry::{BoxExt, ImageBox, Rect, TrackedBox};
use crate::metrics::Stats;

/// Draws an [`OverlayConfig`]. With [`OverlayStyle::Boxes`] it allocates only for a new frame size,
/// a new character or a new maximum of boxes.
#[derive(Debug)]
pub struct Annotator {
    config: OverlayConfig,
    stats: Stats,
    overlay: Overlay,
    boxes: Vec<LabeledBox>,
    strokes: Vec<Stroke>,
    rois: Vec<Rect>,
    outlines: Vec<[f32; 4]>,
    captions: Captions,
    trails: Trails,
    regions: RegionDrawing,
    panel: PanelState,
    resizer: Resizer,
}

impl Annotator {
    /// The statistics line and the panel read `stats`.
    pub fn new(config: OverlayConfig, stats: &Stats) -> Self {
        let is_demo = config.style == OverlayStyle::Demo;
        let text_size = if is_demo { TextSize::Large } else { TextSize::Normal };
        Self {
            overlay: Overlay::new(&config.typeface, &config.names, text_size),
            config,
            stats: stats.clone(),
            boxes: Vec::with_capacity(300),
            strokes: Vec::new(),
            rois: Vec::with_capacity(64),
            outlines: Vec::with_capacity(64),
            captions: Captions::new(),
            trails: Trails::default(),
            regions: RegionDrawing::default(),
            panel: PanelState::default(),
            resizer: Resizer::default(),
        }
    }

    /// Replaces `output` with `frame` at the output size, and draws on it. The pixels are copied
    /// only if `frame` is in use elsewhere.
    pub fn annotate_into(&mut self, frame: SharedFrame, boxes: &[TrackedBox], output: &mut Frame) {
        let (width, height) = (frame.width(), frame.height());
        match self.config.get_output_size((width, height)).filter(|it| *it != (width, height)) {
            Some(size) => self.resizer.resize_into(&frame, size, output),
            None => output.take_from(frame),
        }
        self.annotate_frame(output, boxes, output.width() as f32 / width as f32);
    }

    /// Draws on a frame's own planes, with the coordinates of `boxes` multiplied by `scale`.
    pub fn annotate_frame(&mut self, frame: &mut Frame, boxes: &[TrackedBox], scale: f32) {
        let (metadata, canvas) = (frame.metadata, &mut create_canvas(frame));
        let FrameMetadata { time, no_signal, .. } = metadata;
        self.load_boxes(boxes, scale);
        let Self { config, stats, overlay, boxes, strokes, rois, outlines, .. } = self;
        let show_statistics = config.show_statistics.load(Relaxed);
        outlines.clear();
        if show_statistics && !no_signal {
            stats.copy_rois(rois);
            let get_edges = |&roi| ImageBox::from_rect(roi).edges().map(|edge| edge * scale);
            outlines.extend(rois.iter().map(get_edges));
        }
        let mut scene = Scene { outlines, ..Scene::default() };
        if config.style == OverlayStyle::Demo && !no_signal {
            self.regions.update_drawing(&config.regions, (canvas.width, canvas.height));
            strokes.clone_from(&self.regions.strokes);
            self.trails.follow_boxes(time, boxes, strokes);
            let panel = self.panel.update_panel(time, boxes, overlay, stats, &config.event_bus);
            scene = Scene { strokes, tags: &self.regions.tags, panel: Some(panel), ..scene };
        }
        let captions = &self.captions.update_captions(&metadata, config, show_statistics, stats);
        overlay.draw_scene(canvas, &Scene { boxes, captions, ..scene });
    }

    /// Draws in RGB, so that every other pixel keeps its value.
    pub fn annotate_image(&mut self, image: &mut RgbImage, boxes: &[TrackedBox]) {
        let (width, height) = (image.width() as usize, image.height() as usize);
        let pixels = image.as_chunks_mut::<3>().0;
        let mut channels: [Vec<u8>; 3] =
            std::array::from_fn(|channel| pixels.iter().map(|pixel| pixel[channel]).collect());
        let planes = channels.each_mut().map(|samples| Plane { samples, stride: width });
        self.draw_boxes(&mut Canvas { planes, width, height, encoding: PixelEncoding::Rgb }, boxes);
        let [red, green, blue] = &channels;
        for (pixel, ((&red, &green), &blue)) in
            pixels.iter_mut().zip(red.iter().zip(green).zip(blue))
        {
            *pixel = [red, green, blue];
        }
    }

    /// Draws only the boxes and the caption, on a frame that was converted from an image.
    pub fn annotate_image_frame(&mut self, frame: &mut Frame, boxes: &[TrackedBox]) {
        self.draw_boxes(&mut create_canvas(frame), boxes);
    }

    fn draw_boxes(&mut self, canvas: &mut Canvas, boxes: &[TrackedBox]) {
        self.load_boxes(boxes, 1.0);
        let captions = &[(CaptionPosition::Bottom, self.config.caption.as_str())];
        self.overlay
            .draw_scene(canvas, &Scene { boxes: &self.boxes, captions, ..Scene::default() });
    }

    fn load_boxes(&mut self, boxes: &[TrackedBox], scale: f32) {
        let is_demo = self.config.style == OverlayStyle::Demo;
        let boxes = boxes.iter().filter(|_| self.config.style != OverlayStyle::None);
        self.boxes.clear();
        self.boxes.extend(boxes.map(|&TrackedBox { id, class, score, bounds }| LabeledBox {
            id,
            class,
            score: (!is_demo).then_some(score),
            color: get_palette_color(id.filter(|_| is_demo).map_or(class, |id| id as usize)),
            edges: bounds.edges().map(|edge| edge * scale),
        }));
        // An older track keeps the position of its label when a newer one comes near.
        if self.boxes.iter().all(|it| it.id.is_some()) {
            self.boxes.sort_unstable_by_key(|it| it.id);
        }
    }
}

fn create_canvas(frame: &mut Frame) -> Canvas<'_> {
    let (colorimetry, width, height) = (frame.colorimetry, frame.width(), frame.height());
    let encoding = PixelEncoding::Yuv420 {
        weights: colorimetry.matrix.get_luma_weights(),
        full_range: colorimetry.range == ColorRange::Full,
    };
    let planes =
        frame.planes_mut().map(|plane| Plane { samples: plane.data, stride: plane.stride });
    Canvas { planes, width, height, encoding }
}
