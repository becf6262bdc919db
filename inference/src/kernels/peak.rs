//! Measures the microkernel's peak throughput, the baseline for each layer's speed.

use std::time::Instant;

use super::tile::{GemmArgs, IndirectionEntry};
use super::{AlignedBytes, Backend, Vector};

/// Multiply-accumulates per second of the largest tile, on one core, with all operands in L1.
///
/// # Safety
/// The CPU supports `B`.
pub unsafe fn measure_peak_mac_rate<B: Backend>(int8: bool) -> f64 {
    const BLOCKS: usize = 4;
    const ROUNDS: usize = 200;
    let half_panels = B::INT16_KERNELS.map_or(B::POINTWISE_PANELS, |it| it.panels);
    let panel = &B::INT8_KERNELS.filter(|_| int8).map_or(half_panels, |it| it.pointwise_panels)[0];
    let (lanes, (pixels, tile)) = (B::Vector::LANES, panel.tiles[0]);
    let bytes = BLOCKS * lanes * lanes.max(pixels) * size_of::<f32>();
    let (zeros, accumulators) = (AlignedBytes::zeroed(bytes), AlignedBytes::zeroed(bytes));
    let mut indirection =
        [IndirectionEntry { input: zeros.start(), blocks: BLOCKS, weights: 0, ends_group: false };
            256];
    indirection[indirection.len() - 1].ends_group = true;
    let gemm_args = GemmArgs {
        indirection: &indirection,
        input_block_bytes: 0,
        weights: zeros.start(),
        weight_block_bytes: 0,
        initial: zeros.start(),
        output_scales: zeros.start().cast(),
        output_stride: pixels,
        quant_params: std::ptr::null(),
    };
    let time = |_| {
        let start = Instant::now();
        // SAFETY: each buffer holds `BLOCKS` weight tiles, or as many rows of the output tile.
        unsafe { tile(&gemm_args, 0, pixels, accumulators.start()) };
        start.elapsed()
    };
    let fastest = (0..ROUNDS).map(time).min().unwrap_or_default();
    (indirection.len() * BLOCKS * lanes * pixels * panel.blocks * lanes) as f64
        / fastest.as_secs_f64()
}
