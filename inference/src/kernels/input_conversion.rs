//! Converts rows of the input tensor to a layout in the arena.

use half::f16;

use super::block_view::in_batches;
use super::vector::{Element, MAX_LANES};
use super::{Backend, Job, Vector};
use crate::program::{MARGIN, TensorLayout};
use crate::tensor::InputTensor;

/// # Safety
/// As [`run`](super::run), with a row of the input tensor as the only input.
#[inline(always)]
pub unsafe fn convert_input<B: Backend>(job: &Job) {
    const CHANNELS: usize = InputTensor::CHANNELS;
    let (pixels, lanes) = (job.inputs[0].cast::<f16>(), B::Vector::LANES);
    // SAFETY: widths are multiples of 32, so a row is whole vectors, and a row of pixels has space
    // for one more pixel before it and one more vector after it.
    unsafe {
        if job.layer.layout == TensorLayout::Pixels {
            let (zero, values) = (B::Vector::zero(), CHANNELS * job.width);
            B::store(job.output, 0, zero);
            let output = job.output.cast::<B::Input>().add(CHANNELS);
            in_batches!(0..values / lanes, |first, LENGTH| {
                let mut vectors = [zero; LENGTH];
                for index in 0..LENGTH {
                    vectors[index] = B::Vector::load_half(pixels.add((first + index) * lanes));
                }
                for index in 0..LENGTH {
                    B::Input::store(output.add((first + index) * lanes), vectors[index]);
                }
            });
            B::Input::store(output.add(values), zero);
        } else {
            for x in 0..job.width {
                let mut pixel = [0.0; MAX_LANES];
                for channel in 0..CHANNELS {
                    pixel[channel] = (*pixels.add(x * CHANNELS + channel)).into();
                }
                B::store(job.output, MARGIN + x, B::Vector::new(&pixel));
            }
        }
    }
}
