//! Draws the arena: each buffer is a rectangle, with phases on the x axis and offsets on the y axis.

use std::fmt::{self, Display, Formatter};

use pisight_inference::report::{BufferReport, Report};

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 560.0;
const MARGIN: f64 = 70.0;
const LABEL_SIZE: f64 = 11.0;

pub struct ArenaDiagram<'a>(pub &'a Report);

impl ArenaDiagram<'_> {
    /// The results are read in one more phase after the last.
    fn map_phase_to_x(&self, phase: usize) -> f64 {
        WIDTH * phase as f64 / (self.0.phases.len() + 1) as f64
    }

    fn map_offset_to_y(&self, offset: usize) -> f64 {
        HEIGHT * (1.0 - offset as f64 / self.0.arena_bytes as f64)
    }

    fn draw_buffer(&self, buffer: &BufferReport, f: &mut Formatter) -> fmt::Result {
        let BufferReport { phases, bytes, .. } = buffer;
        let (x, y) = (self.map_phase_to_x(phases.start), self.map_offset_to_y(bytes.end));
        let width = self.map_phase_to_x(phases.end) - x;
        let height = self.map_offset_to_y(bytes.start) - y;
        let (color, name) = match buffer.layer {
            Some(layer_index) => (
                format!("hsl({},60%,72%)", layer_index * 137 % 360),
                format!("layer {layer_index}, {}", self.0.layers[layer_index].operation),
            ),
            None => ("#bbb".into(), "scratch".into()),
        };
        writeln!(
            f,
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{color}" stroke="white" stroke-width="0.5"><title>{name}: {} bytes</title></rect>"#,
            bytes.len()
        )?;
        let label = buffer.layer.filter(|_| height > LABEL_SIZE && width > 1.7 * LABEL_SIZE);
        label.map_or(Ok(()), |it| draw_label(f, x + width / 2.0, y + height / 2.0, "middle", it))
    }
}

impl Display for ArenaDiagram<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Report { width, height, workers, arena_bytes, phases, buffers, .. } = self.0;
        let (image_width, image_height) = (WIDTH + 2.0 * MARGIN, HEIGHT + 2.0 * MARGIN);
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{image_width}" height="{image_height}" font-family="sans-serif" font-size="{LABEL_SIZE}">
<rect width="100%" height="100%" fill="white"/>
<g transform="translate({MARGIN} {MARGIN})">
<text y="-30" font-size="16">Arena at {width}x{height}, threads: {workers}, {arena_bytes} bytes</text>
<text y="-12">Numbers are layers. Gray is the workers' scratch.</text>
<rect width="{WIDTH}" height="{HEIGHT}" fill="#f4f4f4"/>"##
        )?;
        buffers.iter().try_for_each(|buffer| self.draw_buffer(buffer, f))?;
        let power_of_ten = 10_usize.pow(arena_bytes.ilog10());
        for offset in (0..=*arena_bytes).step_by((power_of_ten / 2).max(1)) {
            let label = format_args!("{} KB", offset / 1000);
            draw_label(f, -6.0, self.map_offset_to_y(offset), "end", label)?;
        }
        for phase in (0..phases.len()).step_by(phases.len().div_ceil(20)) {
            let x = (self.map_phase_to_x(phase) + self.map_phase_to_x(phase + 1)) / 2.0;
            draw_label(f, x, HEIGHT + 14.0, "middle", phase)?;
        }
        draw_label(f, WIDTH / 2.0, HEIGHT + 36.0, "middle", "phase")?;
        writeln!(f, "</g></svg>")
    }
}

fn draw_label(f: &mut Formatter, x: f64, y: f64, anchor: &str, text: impl Display) -> fmt::Result {
    let baseline = y + LABEL_SIZE / 3.0;
    writeln!(f, r#"<text x="{x:.1}" y="{baseline:.1}" text-anchor="{anchor}">{text}</text>"#)
}
