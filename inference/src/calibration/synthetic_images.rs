//! Synthetic images that activate channels with near-zero ranges in the calibration set.
//!
//! Each is a dead-leaves image: overlapping striped ellipses and rectangles of decreasing size,
//! which have the edges, colors and scale distribution of photographs.

use fastrand::Rng;
use half::f16;

use crate::tensor::{InputSize, InputTensor};

type Color = [f32; InputTensor::CHANNELS];

/// Deterministic for a given `seed`.
pub fn generate_image(seed: usize, size: InputSize) -> InputTensor {
    let mut random = Rng::with_seed(seed as u64);
    let (mut tensor, saturation) = (InputTensor::new(size), sample_uniform(&mut random, 0.1, 0.9));
    let background = generate_color(&mut random, saturation).map(f16::from_f32);
    tensor.values_mut().as_chunks_mut().0.fill(background);
    let side = size.width().max(size.height()) as f32;
    for index in 1..=16_u16 << (seed % 7) {
        let radius = sample_uniform(&mut random, 0.3, 0.6) * side / f32::from(index).sqrt();
        draw_shape(&mut tensor, &mut random, radius, saturation);
    }
    tensor
}

fn draw_shape(tensor: &mut InputTensor, random: &mut Rng, radius: f32, saturation: f32) {
    let (width, height) = (tensor.size().width(), tensor.size().height());
    let center = [width, height].map(|side| random.f32() * side as f32);
    let slope = if random.bool() { 0.0 } else { sample_uniform(random, -3.0, 3.0) };
    let scale = 1.0 / (radius * (1.0 + slope * slope).sqrt());
    let (thickness, is_oval) = (sample_uniform(random, 0.1, 1.0), random.bool());
    let (stripes, contrast) =
        (0.2 * f32::from(1_u8 << random.u8(..7)), random.f32() * random.f32());
    let (first, second) = (generate_color(random, saturation), generate_color(random, saturation));

    let get_bounds = |center: f32, side: usize| {
        (center - 1.5 * radius) as usize..side.min((center + 1.5 * radius) as usize)
    };
    let pixels = tensor.values_mut().as_chunks_mut::<{ InputTensor::CHANNELS }>().0;
    for y in get_bounds(center[1], height) {
        for x in get_bounds(center[0], width) {
            let (dx, dy) = (x as f32 - center[0], y as f32 - center[1]);
            let major = (dx + dy * slope) * scale;
            let minor = (dy - dx * slope) * scale / thickness;
            let distance =
                if is_oval { major * major + minor * minor } else { major.abs().max(minor.abs()) };
            if distance < 1.0 {
                let mix = contrast * (((major + 1.0) * stripes).fract() * 2.0 - 1.0).abs();
                pixels[y * width + x] = std::array::from_fn(|channel| {
                    f16::from_f32(first[channel] + (second[channel] - first[channel]) * mix)
                });
            }
        }
    }
}

fn generate_color(random: &mut Rng, saturation: f32) -> Color {
    let gray = sample_uniform(random, -0.1, 1.1);
    std::array::from_fn(|_| {
        (gray + sample_uniform(random, -saturation, saturation)).clamp(0.0, 1.0)
    })
}

fn sample_uniform(random: &mut Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * random.f32()
}
