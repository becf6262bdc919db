//! The selectable precisions and instruction sets.

use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// How activations and weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    /// 16 bits.
    Half,
    /// 32-bit floats.
    Fp32,
    /// 8-bit integers, which need a calibrated model or the stock YOLO26n.
    Int8,
}

/// The instructions that the kernels use, fastest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum KernelSet {
    /// NEON with fp16 arithmetic: the Pi 5.
    NeonFp16,
    /// NEON: the Pi 3, 4 and Zero 2.
    Neon,
    /// AVX-512 with its dot products.
    Avx512,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// Plain Rust.
    Scalar,
}
