//! Glyphs rasterized at one size, and lines of text made from them.

use ab_glyph::{Font, FontArc, GlyphId, ScaleFont};

use crate::canvas::{Canvas, LANES, Mask};
use crate::color::Rgb;
use crate::font::Typeface;

#[derive(Debug, Default)]
struct Glyph {
    mask: Mask,
    /// From the glyph origin on the baseline to the mask's top left corner.
    offset: (isize, isize),
    advance: usize,
}

/// The characters that have been drawn, at one size.
#[derive(Debug)]
pub(crate) struct GlyphCache {
    typeface: Typeface,
    /// Sorted by character. One that no font has is empty.
    glyphs: Vec<(char, Glyph)>,
    em: usize,
}

impl GlyphCache {
    pub fn new(typeface: Typeface) -> Self {
        Self { typeface, glyphs: Vec::new(), em: 0 }
    }

    /// Sets the size to `em` pixels.
    pub fn set_size(&mut self, em: usize) {
        if std::mem::replace(&mut self.em, em) != em {
            self.glyphs.clear();
        }
    }

    /// Rasterizes the characters of `text`, which the other methods otherwise skip. The first call
    /// adds printable ASCII, so that changing digits allocate nothing.
    pub fn load_glyphs(&mut self, text: &str) {
        let ascii = (self.glyphs.is_empty() && !text.is_empty()).then_some(' '..='~');
        for character in ascii.into_iter().flatten().chain(text.chars()) {
            if let Err(index) = self.glyphs.binary_search_by_key(&character, |(key, _)| *key) {
                let outline = self.typeface.find_glyph(character);
                let glyph = outline.map(|(font, id)| rasterize_glyph(font, id, self.em as f32));
                self.glyphs.insert(index, (character, glyph.unwrap_or_default()));
            }
        }
    }

    pub fn em(&self) -> usize {
        self.em
    }

    /// The height of a line with its margins: even, so that it covers whole chroma samples.
    pub fn line_height(&self) -> usize {
        (self.em * 3 / 2).next_multiple_of(2)
    }

    /// The space to leave at each end of a line.
    pub fn margin(&self) -> usize {
        self.em * 2 / 5
    }

    pub fn measure_width(&self, text: &str) -> usize {
        self.iterate_glyphs(text).map(|glyph| glyph.advance).sum()
    }

    /// The width of `text` with its margins: even, like the height.
    pub fn measure_line(&self, text: &str) -> usize {
        (self.measure_width(text) + 2 * self.margin()).next_multiple_of(2)
    }

    /// The longest prefix of `text` that is no wider than `width`.
    pub fn truncate_text<'t>(&self, text: &'t str, width: usize) -> &'t str {
        let mut used = 0;
        let end = text.find(|character| {
            used += self.get_glyph(character).map_or(0, |glyph| glyph.advance);
            used > width
        });
        &text[..end.unwrap_or(text.len())]
    }

    /// Breaks `text` into lines no wider than `width`, between words where it can.
    pub fn wrap_text<'t>(&self, mut text: &'t str, width: usize) -> impl Iterator<Item = &'t str> {
        std::iter::from_fn(move || {
            let mut line = self.truncate_text(text, width);
            if line.len() < text.len() {
                line = line.rsplit_once(' ').map_or(line, |(words, _)| words);
            }
            text = text[line.len()..].trim_start();
            (!line.is_empty()).then_some(line.trim_end())
        })
    }

    /// Draws a line whose corner is at `left` and `top`, and returns where it ends.
    pub fn draw_text(
        &self,
        canvas: &mut Canvas,
        text: &str,
        left: usize,
        top: usize,
        color: Rgb,
    ) -> usize {
        let encoded_color = canvas.encode_color(color);
        // Capitals are about three quarters of an em high; this centers them in the line.
        let baseline = top + (self.line_height() + self.em * 3 / 4) / 2;
        self.iterate_glyphs(text).fold(left, |cursor, glyph| {
            let (right, dy) = glyph.offset;
            let corner = (cursor.saturating_add_signed(right), baseline.saturating_add_signed(dy));
            canvas.blend_mask(&glyph.mask, corner.0, corner.1, encoded_color);
            cursor + glyph.advance
        })
    }

    fn get_glyph(&self, character: char) -> Option<&Glyph> {
        let index = self.glyphs.binary_search_by_key(&character, |(key, _)| *key).ok()?;
        Some(&self.glyphs[index].1)
    }

    fn iterate_glyphs(&self, text: &str) -> impl Iterator<Item = &Glyph> {
        text.chars().filter_map(|character| self.get_glyph(character))
    }
}

fn rasterize_glyph(font: &FontArc, id: GlyphId, em: f32) -> Glyph {
    // `ab_glyph` scales by line height, which differs between fonts of one apparent size.
    let scale = font.units_per_em().map_or(em, |units| em * font.height_unscaled() / units);
    let advance = font.as_scaled(scale).h_advance(id).round() as usize;
    // A corrupt font may claim a glyph of any size.
    let is_plausible = |bounds: ab_glyph::Rect| bounds.width().max(bounds.height()) < 8.0 * em;
    let outline = font.outline_glyph(id.with_scale(scale));
    let Some(outline) = outline.filter(|outline| is_plausible(outline.px_bounds())) else {
        return Glyph { advance, ..Glyph::default() };
    };
    let bounds = outline.px_bounds();
    let stride = (bounds.width() as usize).next_multiple_of(LANES);
    let mut coverage = vec![0; stride * bounds.height() as usize];
    outline.draw(|x, y, alpha| coverage[y as usize * stride + x as usize] = (alpha * 255.0) as u8);
    let offset = (bounds.min.x as isize, bounds.min.y as isize);
    Glyph { mask: Mask { coverage, stride }, offset, advance }
}
