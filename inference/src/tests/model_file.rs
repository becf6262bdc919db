//! Round trips, corruption and backward compatibility of the compiled model file.

use half::f16;

use super::create_session;
use crate::compiled_model::CompileOptions;
use crate::kernels::{KernelSet, Precision};
use crate::model::Model;
use crate::model_file::{DecodeError, MAGIC, VERSION, add_header, decode, encode};
use crate::random_model::{create_model_and_input, get_seeds};
use crate::reference;
use crate::tensor::{InputSize, InputTensor};

const HEADER_BYTES: usize = 24;

#[test]
fn model_round_trips_with_and_without_calibration() {
    for seed in get_seeds(12) {
        let (mut model, _) = create_model_and_input(seed);
        model.calibration.take_if(|_| seed % 2 == 0);
        model.names[0] = "l'été 猫".into();
        assert_eq!(Model::from_bytes(&encode(&model)).unwrap(), model);
    }
}

#[test]
fn distinguishes_truncated_corrupt_and_newer_files() {
    let file = encode(&create_model_and_input(1).0);
    for length in (MAGIC.len()..file.len()).step_by(997).chain([file.len() - 1]) {
        assert_eq!(decode(&file[..length]), Err(DecodeError::Truncated));
    }
    for index in (HEADER_BYTES..file.len()).step_by(4999).chain([12]) {
        let mut corrupted = file.clone();
        corrupted[index] ^= 4;
        assert_eq!(decode(&corrupted), Err(DecodeError::ChecksumMismatch));
    }
    assert_eq!(decode(&[&file[..], b"\n"].concat()), Err(DecodeError::ChecksumMismatch));
    let mut newer = file;
    newer[MAGIC.len()] += 1;
    assert_eq!(decode(&newer), Err(DecodeError::UnsupportedVersion(VERSION + 1)));
}

/// The checksum is recomputed, so that the corruption reaches the checks after it.
#[test]
fn corrupt_body_is_rejected_or_runs_safely() {
    let body = &VERSION_1[HEADER_BYTES..];
    let digits: Vec<_> = (0..body.len()).filter(|&index| body[index].is_ascii_digit()).collect();
    let image = InputTensor::new(InputSize::new(32, 32).unwrap());
    let (mut rejected_count, mut run_count) = (0, 0);
    for seed in get_seeds(1200) {
        let (mut random, mut body) = (fastrand::Rng::with_seed(seed), body.to_vec());
        for _ in 0..random.usize(1..=2) {
            let index = random.usize(..body.len() - 4);
            match random.u8(..4) {
                0 => body[index] = random.u8(..),
                1 => body[index..][..4].copy_from_slice(&[0xff, 0xff, 0x7f, 0x7f]),
                _ => body[digits[random.usize(..digits.len())]] = random.digit(10) as u8,
            }
        }
        match decode(&add_header(&body)) {
            Err(_) => rejected_count += 1,
            Ok(model) => {
                create_session(&model, &CompileOptions::default())
                    .run_inference(&image, 0.3)
                    .unwrap();
                run_count += 1;
            }
        }
    }
    assert!(rejected_count > 0 && run_count > 0);
}

/// A calibrated random network, as the first release wrote it. Never replace this file.
const VERSION_1: &[u8] = include_bytes!("version-1.pisight");

#[test]
fn version_1_file_loads_with_unchanged_results() {
    let model = Model::from_bytes(VERSION_1).unwrap();
    let mut image = InputTensor::new(model.export_size);
    for (index, value) in image.values_mut().iter_mut().enumerate() {
        *value = f16::from_f32((index * 7919 % 256) as f32 / 255.0);
    }
    let best = reference::detect_objects(&model.graph, &image, 0.5)[0];
    let edges = [best.bounds.left, best.bounds.top, best.bounds.right, best.bounds.bottom];
    assert_eq!(model.names, ["kind 0", "kind 1", "kind 2"]);
    assert_eq!((best.class, (best.score * 1e3).round()), (0, 693.0));
    assert_eq!(edges.map(|edge| (edge * 10.0).round()), [-118.0, 419.0, 207.0, 763.0]);

    let options = CompileOptions { kernels: Some(KernelSet::Scalar), ..CompileOptions::default() };
    let mut session = create_session(&model, &options);
    assert_eq!(session.model().precision(), Precision::Int8);
    assert!((session.run_inference(&image, 0.5).unwrap()[0].score - best.score).abs() < 0.03);
}
