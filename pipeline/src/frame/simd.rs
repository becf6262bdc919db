//! The inner loops of scaling and packing, for AVX2 and NEON.

/// Weights are out of 64, which fits the signed bytes that x86 multiplies by.
pub const WEIGHT_BITS: u32 = 6;
/// Output samples per shuffle.
pub const GROUP_SIZE: usize = 8;
/// Input samples per shuffle.
pub const WINDOW_SIZE: usize = 16;

/// Computes [`GROUP_SIZE`] samples from the [`WINDOW_SIZE`] samples at `start`.
#[derive(Debug)]
pub struct ShuffleGroup {
    pub start: usize,
    /// A pair of offsets into the window for each sample.
    pub offsets: [u8; 2 * GROUP_SIZE],
    /// A pair of weights for each sample.
    pub weights: [u8; 2 * GROUP_SIZE],
}

/// Runs a loop that the compiler vectorizes, with AVX2 if the CPU has it. NEON is always on.
#[inline(always)]
pub fn run_vectorized(body: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn run_with_avx2(body: impl FnOnce()) {
            body();
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { run_with_avx2(body) };
    }
    body();
}

#[inline(always)]
pub fn blend_samples(near: u8, far: u8, weight: u8) -> u8 {
    let near_weight = (1 << WEIGHT_BITS) - weight;
    let sum = u16::from(near) * u16::from(near_weight) + u16::from(far) * u16::from(weight);
    ((sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS) as u8
}

pub fn blend_rows(near: &[u8], far: &[u8], weight: u8, output: &mut [u8]) {
    if weight == 0 {
        return output.copy_from_slice(near);
    }
    run_vectorized(move || {
        for ((sample, &near), &far) in output.iter_mut().zip(near).zip(far) {
            *sample = blend_samples(near, far, weight);
        }
    });
}

/// Writes the samples of `groups` if the CPU can shuffle bytes, and returns how many it wrote.
pub fn resample(source: &[u8], groups: &[ShuffleGroup], output: &mut [u8]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("avx2") {
        return 0;
    }
    // SAFETY: the CPU has the instructions.
    unsafe { resample_groups(source, groups, output) };
    groups.len() * GROUP_SIZE
}

/// # Safety
/// An x86 CPU must have AVX2.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
#[cfg_attr(target_arch = "aarch64", target_feature(enable = "neon"))]
unsafe fn resample_groups(source: &[u8], groups: &[ShuffleGroup], output: &mut [u8]) {
    for (samples, group) in output.as_chunks_mut().0.iter_mut().zip(groups) {
        let window = source[group.start..].first_chunk().expect("a group lies within its row");
        *samples = arch::resample_group(*window, group);
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{GROUP_SIZE, ShuffleGroup, WEIGHT_BITS, WINDOW_SIZE};

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn resample_group(window: [u8; WINDOW_SIZE], group: &ShuffleGroup) -> [u8; GROUP_SIZE] {
        let pairs = _mm_shuffle_epi8(cast(window), cast(group.offsets));
        let sums = _mm_maddubs_epi16(pairs, cast(group.weights));
        let samples = _mm_mulhrs_epi16(sums, _mm_set1_epi16(1 << (15 - WEIGHT_BITS)));
        _mm_cvtsi128_si64(_mm_packus_epi16(samples, samples)).to_ne_bytes()
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::aarch64::*;

    use bytemuck::cast;

    use super::{GROUP_SIZE, ShuffleGroup, WEIGHT_BITS, WINDOW_SIZE};

    #[inline]
    #[target_feature(enable = "neon")]
    pub fn resample_group(window: [u8; WINDOW_SIZE], group: &ShuffleGroup) -> [u8; GROUP_SIZE] {
        // SAFETY: each array is one vector long.
        let [window, offsets, weights] = [&window, &group.offsets, &group.weights]
            .map(|bytes| unsafe { vld1q_u8(bytes.as_ptr()) });
        let pairs = vqtbl1q_u8(window, offsets);
        let low = vmull_u8(vget_low_u8(pairs), vget_low_u8(weights));
        let sums = vpaddq_u16(low, vmull_high_u8(pairs, weights));
        let samples = vrshrn_n_u16::<{ WEIGHT_BITS as i32 }>(sums);
        cast(vget_lane_u64::<0>(vreinterpret_u64_u8(samples)))
    }
}
