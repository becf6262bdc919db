//! The instruction sets.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "aarch64")]
mod neon_fp16;
#[cfg(target_arch = "x86_64")]
mod pmaddubsw;
#[cfg(target_arch = "x86_64")]
mod pmaddwd;
mod scalar;
#[cfg(target_arch = "aarch64")]
mod sdot;
#[cfg(target_arch = "aarch64")]
mod smull;
#[cfg(target_arch = "x86_64")]
mod vnni;

use half::f16;
use strum::VariantArray;

use super::Backend;
use crate::kernels::options::{KernelSet, Precision};
use crate::program::Target;

/// Work that needs a backend's type.
pub trait WithBackend {
    type Output;

    /// # Safety
    /// The CPU supports `B`.
    unsafe fn call<B: Backend>(self) -> Self::Output;
}

impl KernelSet {
    /// Whether this CPU has the instructions.
    pub fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "aarch64")]
            Self::NeonFp16 => neon_fp16::is_supported(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => avx512::is_supported(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => avx2::is_supported(),
            other => other == Self::Scalar,
        }
    }

    /// The fastest set that this CPU supports.
    pub fn detect_fastest() -> Self {
        Self::VARIANTS.iter().copied().find(|set| set.is_supported()).unwrap_or(Self::Scalar)
    }

    /// The set's parameters for lowering, if this CPU supports it.
    pub(crate) fn get_target(self, precision: Precision) -> Option<Target> {
        struct QueryTarget;
        impl WithBackend for QueryTarget {
            type Output = Target;

            unsafe fn call<B: Backend>(self) -> Target {
                B::TARGET
            }
        }
        with_backend(self, precision, QueryTarget)
    }
}

/// Calls `work` with the backend for a kernel set and precision, if the CPU supports it.
pub fn with_backend<W: WithBackend>(
    kernels: KernelSet,
    precision: Precision,
    work: W,
) -> Option<W::Output> {
    let is_fp32 = precision == Precision::Fp32;
    // SAFETY: each backend belongs to the kernel set that was found to be supported, or to a subset.
    kernels.is_supported().then(|| unsafe {
        match kernels {
            #[cfg(target_arch = "aarch64")]
            KernelSet::NeonFp16 | KernelSet::Neon if is_fp32 => work.call::<neon::Neon<f32>>(),
            #[cfg(target_arch = "aarch64")]
            KernelSet::NeonFp16 => work.call::<neon_fp16::NeonFp16>(),
            #[cfg(target_arch = "aarch64")]
            KernelSet::Neon => work.call::<neon::Neon<half::bf16>>(),
            #[cfg(target_arch = "x86_64")]
            KernelSet::Avx512 if is_fp32 => work.call::<avx512::Avx512F32>(),
            #[cfg(target_arch = "x86_64")]
            KernelSet::Avx512 => work.call::<avx512::Avx512Bf16>(),
            #[cfg(target_arch = "x86_64")]
            KernelSet::Avx2 if is_fp32 => work.call::<avx2::Avx2<f32>>(),
            #[cfg(target_arch = "x86_64")]
            KernelSet::Avx2 => work.call::<avx2::Avx2<f16>>(),
            _ if is_fp32 => work.call::<scalar::Scalar<f32>>(),
            _ => work.call::<scalar::Scalar<f16>>(),
        }
    })
}
