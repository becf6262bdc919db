//! The fonts that text is drawn in.

use ab_glyph::{Font, FontArc, GlyphId};

/// The data is not a supported font.
#[derive(Debug, thiserror::Error)]
#[error("not a TrueType or OpenType font")]
pub struct FontError;

/// Fonts in order of preference. The last is the built-in DejaVu Sans Bold.
#[derive(Clone, Debug)]
pub struct Typeface {
    fonts: Vec<FontArc>,
}

impl Default for Typeface {
    fn default() -> Self {
        let built_in = FontArc::try_from_slice(dejavu::sans::bold());
        Self { fonts: vec![built_in.expect("the built-in font is valid")] }
    }
}

impl Typeface {
    /// Prefers the font in `file`, and draws what that lacks in the built-in one.
    pub fn with_font(file: Vec<u8>) -> Result<Self, FontError> {
        let mut typeface = Self::default();
        typeface.fonts.insert(0, FontArc::try_from_vec(file).map_err(|_| FontError)?);
        Ok(typeface)
    }

    /// Whether every character of `text` has a glyph.
    pub fn can_draw(&self, text: &str) -> bool {
        text.chars().all(|character| self.find_glyph(character).is_some())
    }

    pub(crate) fn find_glyph(&self, character: char) -> Option<(&FontArc, GlyphId)> {
        self.fonts.iter().find_map(|font| {
            // Glyph 0 is the empty box. Bitmap glyphs, such as color emoji, have no outline.
            let id = font.glyph_id(character);
            let drawable = id.0 != 0 && (character.is_whitespace() || font.outline(id).is_some());
            drawable.then_some((font, id))
        })
    }
}
