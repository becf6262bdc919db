//! Draws a scene, with lines and letters in proportion to the image.

use crate::canvas::{Canvas, Rect};
use crate::color::Rgb;
use crate::font::Typeface;
use crate::glyphs::GlyphCache;
use crate::layout::Layout;
use crate::scene::{CaptionPosition, LabeledBox, Panel, PanelCell, Scene, Tag};

const LABEL_TEXT: Rgb = [8, 10, 14];
const CAPTION_BACKGROUND: Rgb = [10, 12, 16];
const CAPTION_TEXT: Rgb = [255, 255, 255];
const PANEL_CAPTION_TEXT: Rgb = [200, 200, 200];
const OUTLINE: Rgb = [235, 235, 235];

/// The size of labels and lines. The value is the sum of the image's sides, in ems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextSize {
    /// 18 pixels at 720p.
    Normal = 110,
    /// 26 pixels at 720p, for a screen across a room.
    Large = 76,
}

/// Draws on images of any size.
#[derive(Debug)]
pub struct Overlay {
    text_size: TextSize,
    names: Vec<String>,
    /// " 0%" to " 100%".
    scores: Vec<String>,
    text: GlyphCache,
    large_text: GlyphCache,
    small_text: GlyphCache,
    layout: Layout,
}

impl Overlay {
    /// A name that `typeface` cannot draw is shown as `class N`, never as empty boxes.
    pub fn new(typeface: &Typeface, names: &[String], text_size: TextSize) -> Self {
        let names = names.iter().enumerate().map(|(class, name)| {
            if typeface.can_draw(name) { name.clone() } else { format!("class {class}") }
        });
        let [text, large_text, small_text] = [(); 3].map(|()| GlyphCache::new(typeface.clone()));
        Self {
            text_size,
            names: names.collect(),
            scores: (0..=100).map(|percent| format!(" {percent}%")).collect(),
            text,
            large_text,
            small_text,
            layout: Layout::new(),
        }
    }

    /// Returns the name of `class` as its labels show it.
    pub fn get_name(&self, class: usize) -> &str {
        self.names.get(class).map_or("", String::as_str)
    }

    /// Draws `scene`. No label overlaps other text; one that has no free position is left out.
    pub fn draw_scene(&mut self, canvas: &mut Canvas, scene: &Scene) {
        // Never too small to read.
        let em = ((canvas.width + canvas.height) / self.text_size as usize).max(11);
        self.text.set_size(em);
        self.large_text.set_size(em * 7 / 4);
        self.small_text.set_size((em * 3 / 4).max(11));
        self.layout.start_image((canvas.width, canvas.height));

        // Even, like the boxes' corners, so that lines cover whole chroma samples.
        let thickness = (em + 6) / 12 * 2;
        scene.strokes.iter().for_each(|stroke| canvas.blend_stroke(stroke, 1.5 * thickness as f32));
        for &edges in scene.outlines {
            draw_box(canvas, edges, 2, OUTLINE);
        }
        for labeled_box in scene.boxes.iter().rev() {
            draw_box(canvas, labeled_box.edges, thickness, labeled_box.color);
        }
        let top = scene.panel.map_or(0, |panel| self.draw_panel(canvas, panel));
        let margin = self.text.margin();
        let mut free_rows = [top + margin, canvas.height.saturating_sub(margin)];
        for &(position, text) in scene.captions {
            self.draw_caption(canvas, position, text, &mut free_rows);
        }
        scene.tags.iter().for_each(|tag| self.draw_tag(canvas, tag));
        scene.boxes.iter().for_each(|labeled_box| self.draw_label(canvas, labeled_box));
    }

    /// Returns its height.
    fn draw_panel(&mut self, canvas: &mut Canvas, panel: &Panel) -> usize {
        let (values, captions) = (&mut self.large_text, &mut self.small_text);
        let (padding, caption_top) = (self.text.em() * 3 / 4, values.em() * 5 / 4);
        let bottom = (caption_top + captions.line_height() + padding / 4).next_multiple_of(2);
        let area = Rect { left: 0, top: 0, right: canvas.width, bottom };
        canvas.blend_rect(area, canvas.encode_color(CAPTION_BACKGROUND));
        self.layout.reserve_area(area);

        let (first, others) = panel.left.split_at(panel.left.len().min(1));
        let mut free_columns = padding..canvas.width;
        for (cells, is_left) in [(first, true), (&panel.right, false), (others, true)] {
            for PanelCell { value, caption } in cells {
                values.load_glyphs(value);
                captions.load_glyphs(caption);
                // In steps, so that cells do not move with each change of a digit.
                let width = values.measure_width(value).max(captions.measure_width(caption));
                let width = (width + padding).next_multiple_of(2 * padding);
                if width > free_columns.len() {
                    break;
                }
                let left = if is_left { free_columns.start } else { free_columns.end - width };
                free_columns =
                    if is_left { left + width..free_columns.end } else { free_columns.start..left };
                values.draw_text(canvas, value, left, 0, CAPTION_TEXT);
                captions.draw_text(canvas, caption, left, caption_top, PANEL_CAPTION_TEXT);
            }
        }
        bottom
    }

    /// Draws within `free_rows`, the first row and the end, and removes its own rows from them.
    fn draw_caption(
        &mut self,
        canvas: &mut Canvas,
        position: CaptionPosition,
        text: &str,
        [free_top, free_bottom]: &mut [usize; 2],
    ) {
        let is_large = position == CaptionPosition::Center;
        let glyphs = if is_large { &mut self.large_text } else { &mut self.text };
        glyphs.load_glyphs(text);
        let (margin, line_height) = (glyphs.margin(), glyphs.line_height());
        let line_width = canvas.width.saturating_sub(4 * margin);
        let height = glyphs.wrap_text(text, line_width).count() * line_height;
        let first_row = match position {
            CaptionPosition::Top => std::mem::replace(free_top, *free_top + height),
            CaptionPosition::Center => canvas.height.saturating_sub(height) / 2,
            CaptionPosition::Bottom => {
                *free_bottom = free_bottom.saturating_sub(height);
                *free_bottom
            }
        };
        let rows = (first_row & !1..).step_by(line_height);
        for (line, top) in glyphs.wrap_text(text, line_width).zip(rows) {
            let width = glyphs.measure_line(line);
            let centered = canvas.width.saturating_sub(width) / 2;
            let left = if position == CaptionPosition::Top { margin } else { centered } & !1;
            let area = Rect { left, top, right: left + width, bottom: top + line_height };
            self.layout.reserve_area(area);
            draw_shaded_line(canvas, glyphs, line, area);
        }
    }

    fn draw_tag(&mut self, canvas: &mut Canvas, Tag { text, position }: &Tag) {
        let (glyphs, [left, top]) = (&mut self.small_text, position.map(|it| it as usize));
        glyphs.load_glyphs(text);
        let (left, top) = (left.min(canvas.width), top.min(canvas.height));
        let size = (glyphs.measure_line(text), glyphs.line_height());
        let point = Rect { left, top, right: left, bottom: top };
        if let Some(area) = self.layout.place_label(None, point, size) {
            draw_shaded_line(canvas, glyphs, text, area);
        }
    }

    fn draw_label(&mut self, canvas: &mut Canvas, labeled_box: &LabeledBox) {
        let &LabeledBox { id, class, score, color, edges } = labeled_box;
        let Some(target) = clip_box(edges, canvas) else { return };
        let (glyphs, name) = (&mut self.text, self.names.get(class).map_or("", String::as_str));
        let score = score.map_or("", |it| &self.scores[((it * 100.0).round() as usize).min(100)]);
        glyphs.load_glyphs(name);
        glyphs.load_glyphs(score);
        let fixed_width = glyphs.measure_width(score) + 2 * glyphs.margin();
        let name = glyphs.truncate_text(name, canvas.width.saturating_sub(fixed_width));
        let width = (glyphs.measure_width(name) + fixed_width).next_multiple_of(2);
        if let Some(area) = self.layout.place_label(id, target, (width, glyphs.line_height())) {
            canvas.fill(area, canvas.encode_color(color));
            let left = area.left + glyphs.margin();
            let end = glyphs.draw_text(canvas, name, left, area.top, LABEL_TEXT);
            glyphs.draw_text(canvas, score, end, area.top, LABEL_TEXT);
        }
    }
}

fn draw_shaded_line(canvas: &mut Canvas, glyphs: &GlyphCache, line: &str, area: Rect) {
    canvas.blend_rect(area, canvas.encode_color(CAPTION_BACKGROUND));
    glyphs.draw_text(canvas, line, area.left + glyphs.margin(), area.top, CAPTION_TEXT);
}

/// The box within the image, with its corners on even pixels.
fn clip_box(edges: [f32; 4], canvas: &Canvas) -> Option<Rect> {
    let [left, top, right, bottom] = edges;
    let (width, height) = (canvas.width as f32, canvas.height as f32);
    let visible = left.max(0.0) < right.min(width) && top.max(0.0) < bottom.min(height);
    let snap = |edge: f32, limit: f32| (edge.clamp(0.0, limit) / 2.0).round() as usize * 2;
    (visible && edges.iter().all(|edge| !edge.is_nan())).then(|| Rect {
        left: snap(left, width),
        top: snap(top, height),
        right: snap(right, width),
        bottom: snap(bottom, height),
    })
}

fn draw_box(canvas: &mut Canvas, edges: [f32; 4], thickness: usize, color: Rgb) {
    let Some(rect) = clip_box(edges, canvas) else { return };
    let encoded_color = canvas.encode_color(color);
    canvas.fill(Rect { bottom: rect.top + thickness, ..rect }, encoded_color);
    canvas.fill(Rect { right: rect.left + thickness, ..rect }, encoded_color);
    canvas.fill(Rect { left: rect.right.saturating_sub(thickness), ..rect }, encoded_color);
    canvas.fill(Rect { top: rect.bottom.saturating_sub(thickness), ..rect }, encoded_color);
}
