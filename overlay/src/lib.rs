//! Draws a scene of boxes, labels and captions into borrowed pixels. It has no dependency on models
//! or I/O.
//!
//! A glyph is rasterized when it is first drawn at a size. Otherwise drawing allocates nothing.

// The modules are ordered layers: each imports only earlier ones.

// The palette and pixel encodings.
mod color;

// What to draw on one image.
mod scene;

// Borrowed planes and drawing primitives.
mod canvas;

// Font loading and fallback.
mod font;

// Rasterized glyphs and text layout.
mod glyphs;

// The positions of labels.
mod layout;

// Draws a scene.
mod painter;

pub use canvas::{Canvas, Plane};
pub use color::{PixelEncoding, Rgb, get_palette_color};
pub use font::{FontError, Typeface};
pub use painter::{Overlay, TextSize};
pub use scene::{CaptionPosition, LabeledBox, Panel, PanelCell, Scene, Stroke, Tag};
