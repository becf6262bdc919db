//! Draws the static background.

use std::ops::Range;

use pisight_overlay::Rgb;

use super::SceneGeometry;
use super::shape::{DrawContext, Shape, encode_color};
use crate::frame::Frame;

/// The horizon's y coordinate, as a fraction of the frame height.
const HORIZON: f32 = 0.56;

/// From the horizon down: each strip's lower edge, and its top and bottom colors.
const GROUND: [(f32, Rgb, Rgb); 7] = [
    (0.578, [104, 168, 104], [96, 160, 100]),
    (0.606, [222, 208, 192], [214, 200, 186]),
    (0.614, [160, 152, 152], [150, 142, 146]),
    (0.79, [84, 88, 108], [68, 72, 92]),
    (0.8, [238, 228, 214], [232, 222, 208]),
    (0.935, [220, 204, 186], [206, 188, 170]),
    (1.0, [92, 158, 96], [62, 128, 84]),
];

/// Each house's x as a fraction of the width, half width, height, and wall and roof colors.
const HOUSES: [(f32, f32, f32, Rgb, Rgb); 5] = [
    (0.085, 0.095, 0.135, [246, 226, 196], [190, 98, 80]),
    (0.27, 0.075, 0.19, [226, 158, 136], [104, 84, 112]),
    (0.49, 0.11, 0.125, [252, 244, 230], [84, 112, 144]),
    (0.725, 0.08, 0.18, [172, 200, 214], [120, 88, 96]),
    (0.915, 0.095, 0.13, [244, 208, 138], [176, 90, 74]),
];

pub fn draw_background(frame: &mut Frame, geometry: SceneGeometry) {
    // Calls `draw` with its origin at normalized coordinates.
    let draw_at = |frame: &mut Frame, x: f32, y: f32, draw: &dyn Fn(&mut DrawContext)| {
        let origin = [x * geometry.width, y * geometry.height];
        let sink = &mut |shape: Shape| shape.paint(frame);
        draw(&mut DrawContext { origin, scale: [geometry.unit; 2], sink });
    };

    fill_gradient(frame, 0.0..0.3, [104, 168, 226], [186, 214, 236]);
    fill_gradient(frame, 0.3..HORIZON, [186, 214, 236], [255, 222, 184]);
    draw_at(frame, 0.615, 0.33, &|context| {
        context.draw_shape([[0.0, 0.0]], 0.085, [226, 228, 222]);
        context.draw_shape([[0.0, 0.0]], 0.062, [255, 246, 208]);
    });
    for (x, y) in [(0.14, 0.13), (0.44, 0.21), (0.84, 0.11)] {
        draw_at(frame, x, y, &draw_cloud);
    }
    for (x, radius, rise, color) in [
        (0.2, 0.9, 0.21, [164, 188, 204]),
        (0.82, 1.0, 0.23, [156, 182, 200]),
        (0.5, 1.3, 0.14, [138, 182, 158]),
        (0.0, 0.8, 0.13, [124, 174, 142]),
        (1.0, 0.8, 0.12, [124, 174, 142]),
    ] {
        let center = [0.0, rise - radius];
        draw_at(frame, x, HORIZON, &|context| context.draw_shape([center], radius, color));
    }
    for (x, half_width, height, wall, roof) in HOUSES {
        draw_at(frame, x, HORIZON, &|context| draw_house(context, half_width, height, wall, roof));
    }
    for x in [0.185, 0.368, 0.618, 0.815] {
        draw_at(frame, x, HORIZON, &draw_tree);
    }

    let mut top = HORIZON;
    for (bottom, upper, lower) in GROUND {
        fill_gradient(frame, top..bottom, upper, lower);
        top = bottom;
    }
    for x in (0..10).map(|index| (index as f32 + 0.5) / 10.0) {
        let marking = [[-0.04, 0.0], [0.04, 0.0]];
        draw_at(frame, x, 0.705, &|context| context.draw_shape(marking, 0.003, [226, 222, 206]));
    }
}

/// Fills the rows in `y_range`, which is in fractions of the frame height.
fn fill_gradient(frame: &mut Frame, y_range: Range<f32>, top: Rgb, bottom: Rgb) {
    let ends = encode_color(frame, top).into_iter().zip(encode_color(frame, bottom));
    for (mut plane, (top, bottom)) in frame.planes_mut().into_iter().zip(ends) {
        let [first, end] =
            [y_range.start, y_range.end].map(|y| (y * plane.height as f32).round() as usize);
        for y in first..end {
            let fraction = (y - first) as f32 / (end - first) as f32;
            let value = f32::from(top) + (f32::from(bottom) - f32::from(top)) * fraction;
            plane.row_mut(y).fill(value.round() as u8);
        }
    }
}

fn draw_cloud(context: &mut DrawContext) {
    const COLOR: Rgb = [240, 246, 252];
    context.draw_shape([[-0.085, 0.0], [0.085, 0.0]], 0.022, COLOR);
    context.draw_shape([[-0.028, 0.024]], 0.04, COLOR);
    context.draw_shape([[0.034, 0.014]], 0.031, COLOR);
}

fn draw_house(context: &mut DrawContext, half_width: f32, height: f32, wall: Rgb, roof: Rgb) {
    let (eaves, ridge) = (half_width + 0.01, half_width * 0.45);
    let top = height + 0.058;
    context.draw_rectangle([ridge - 0.02, height], [ridge, top + 0.02], 0.001, [140, 104, 98]);
    context.draw_rectangle([-half_width, -0.01], [half_width, height], 0.0, wall);
    let roof_outline = [[-eaves, height], [eaves, height], [ridge, top], [-ridge, top]];
    context.draw_shape(roof_outline, 0.004, roof);
    context.draw_rectangle([-0.011, -0.01], [0.011, 0.056], 0.004, roof);
    let (trim, glass) = ([255, 252, 246], [112, 144, 176]);
    let sills = [0.04, 0.118].into_iter().filter(|sill| sill + 0.06 < height);
    for (x, sill) in sills.flat_map(|sill| [-0.6, 0.6].map(|side| (side * half_width, sill))) {
        context.draw_rectangle([x - 0.013, sill], [x + 0.013, sill + 0.036], 0.004, trim);
        context.draw_rectangle([x - 0.012, sill + 0.001], [x + 0.012, sill + 0.035], 0.001, glass);
    }
}

fn draw_tree(context: &mut DrawContext) {
    context.draw_shape([[0.0, 0.0], [0.0, 0.08]], 0.007, [112, 84, 70]);
    context.draw_shape([[-0.016, 0.088], [0.016, 0.088], [0.0, 0.128]], 0.036, [62, 134, 98]);
    context.draw_shape([[0.0, 0.106], [0.014, 0.1], [0.005, 0.132]], 0.026, [88, 160, 108]);
}
