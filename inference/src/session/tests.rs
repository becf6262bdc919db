//! The whole compiler and every kernel set, against the reference on seeded networks.

use std::collections::HashMap;

use strum::VariantArray;

use super::*;
use crate::compiled_model::{CompileError, CompileOptions};
use crate::executor::PackedLayers;
use crate::kernels::{IndirectionEntry, Job, KernelSet, Precision};
use crate::model::Model;
use crate::random_model::{create_model_and_input, get_seeds};
use crate::reference::{self, FeatureMap};

fn get_supported_kernel_sets() -> impl Iterator<Item = KernelSet> {
    KernelSet::VARIANTS.iter().copied().filter(|kernels| kernels.is_supported())
}

fn compile_model(
    model: &Model,
    options: &CompileOptions,
) -> Result<Arc<CompiledModel>, CompileError> {
    CompiledModel::compile(model, options, &ThreadPool::new(2).unwrap())
}

fn create_session(model: &Model, options: &CompileOptions, thread_count: usize) -> Session {
    let thread_pool = ThreadPool::new(thread_count).unwrap();
    Session::new(compile_model(model, options).unwrap(), thread_pool, &[]).unwrap()
}

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The logit that `fraction` of the class scores exceed.
fn choose_threshold(model: &Model, maps: &[FeatureMap], fraction: f32) -> f32 {
    let levels = model.graph.head.levels.iter();
    let mut logits: Vec<_> = levels.flat_map(|level| maps[level.classes].values.clone()).collect();
    logits.sort_by(|a, b| b.total_cmp(a));
    // The middle of the widest nearby gap, so that rounding cannot move a logit across it.
    let first = ((logits.len() as f32 * fraction) as usize).min(logits.len() - 2);
    let gaps = logits[first..].windows(2).take(8);
    let gap = gaps.max_by(|a, b| (a[0] - a[1]).total_cmp(&(b[0] - b[1]))).unwrap();
    ((gap[0] + gap[1]) / 2.0).clamp(-6.0, 6.0)
}

/// The maximum error of any logit or box side, relative to its feature map's maximum magnitude.
fn measure_max_error(session: &Session, model: &Model, maps: &[FeatureMap], threshold: f32) -> f32 {
    let (head, plan) = (&model.graph.head, session.cached_plans.last().unwrap());
    let get_position = |it: &Candidate| [it.level, it.x, it.y, it.class].map(usize::from);
    let candidates: HashMap<_, _> = crate::sync::lock(&session.candidates)
        .sort_candidates()
        .iter()
        .map(|it| (get_position(it), it.logit))
        .collect();
    let get_max_magnitude =
        |map: &FeatureMap| map.values.iter().fold(1.0, |maximum, value| value.abs().max(maximum));
    let mut max_error = 0.0_f32;
    let mut record_error =
        |error: f32| max_error = if error.is_nan() { f32::INFINITY } else { max_error.max(error) };
    for (index, level) in head.levels.iter().enumerate() {
        let (logits, boxes) = (&maps[level.classes], &maps[level.boxes]);
        let (logit_scale, box_scale) =
            (get_max_magnitude(logits), get_max_magnitude(boxes) * head.bins as f32);
        for (x, y) in (0..logits.height).flat_map(|y| (0..logits.width).map(move |x| (x, y))) {
            for (class, expected) in logits.get_pixel(x, y).iter().enumerate() {
                let Some(logit) = candidates.get(&[index, x, y, class]) else {
                    record_error((expected - threshold) / logit_scale);
                    continue;
                };
                record_error((logit - expected).abs() / logit_scale);
                let sides = session.executor.read_distances(
                    plan,
                    session.model.head.distances[index],
                    x,
                    y,
                );
                for (side, channels) in sides.iter().zip(boxes.get_pixel(x, y).chunks(head.bins)) {
                    record_error((side - reference::decode_distance(channels)).abs() / box_scale);
                }
            }
        }
    }
    max_error
}

#[test]
fn every_kernel_set_and_precision_matches_reference() {
    // Error bounds for every network, and for the median one. A few networks amplify rounding.
    let bounds = |precision| match precision {
        Precision::Fp32 => (2e-5, 4e-6),
        Precision::Half => (0.04, 0.01),
        Precision::Int8 => (0.25, 0.04),
    };
    let precisions = [Precision::Fp32, Precision::Half, Precision::Int8];
    let mut cases: Vec<_> = get_supported_kernel_sets()
        .flat_map(|kernels| precisions.map(|precision| (kernels, precision, Vec::new())))
        .collect();
    let mut has_streamed = false;
    // The median of a few networks is too noisy for bf16, so that case always gets the full sample.
    let seeds = get_seeds(60);
    let seed_count = if KernelSet::Neon.is_supported() { seeds.end.max(60) } else { seeds.end };
    for seed in 0..seed_count {
        let (mut model, input) = create_model_and_input(seed);
        model.graph.head.postprocess = Postprocess::TopK;
        let maps = reference::evaluate_graph(&model.graph, &input);
        let threshold = choose_threshold(&model, &maps, [0.01, 0.1, 1.0][seed as usize % 3]);
        for &mut (kernels, precision, ref mut errors) in &mut cases {
            if !seeds.contains(&seed) && (kernels, precision) != (KernelSet::Neon, Precision::Half)
            {
                continue;
            }
            let options = CompileOptions {
                kernels: Some(kernels),
                precision: Some(precision),
                classes: None,
            };
            let mut session = create_session(&model, &options, 1 + seed as usize % 5);
            // Nothing may depend on what the arena held before.
            let mut poison = input.clone();
            poison.values_mut().fill(half::f16::NAN);
            session.run_inference(&poison, 0.0).unwrap();
            session.run_inference(&input, sigmoid(threshold)).unwrap();
            let error = measure_max_error(&session, &model, &maps, threshold);
            assert!(error <= bounds(precision).0, "seed {seed}, {kernels}, {precision}: {error}");
            errors.push(error);
            let tasks = session.cached_plans[0].plan().phases.iter().flat_map(|phase| &phase.tasks);
            has_streamed |= tasks.flat_map(|task| &task.commands).any(|command| command.passes > 1);
        }
    }
    assert!(has_streamed);
    for (kernels, precision, mut errors) in cases {
        errors.sort_by(f32::total_cmp);
        assert!(
            errors[errors.len() / 2] <= bounds(precision).1,
            "{kernels}, {precision}: {errors:?}"
        );
        println!("{precision}, kernel set tested: {kernels}");
    }
}

#[test]
fn both_postprocess_modes_match_reference_for_requested_classes() {
    for seed in get_seeds(24) {
        let (model, input) = create_model_and_input(seed);
        let maps = reference::evaluate_graph(&model.graph, &input);
        let min_score = sigmoid(choose_threshold(&model, &maps, 0.05));
        let requested: Vec<_> = (0..model.names.len()).step_by(1 + seed as usize % 2).collect();
        let mut expected = reference::decode_detections(&model.graph, &maps, min_score);
        expected.retain(|detection| requested.contains(&detection.class));

        let options = CompileOptions {
            precision: Some(Precision::Fp32),
            classes: Some(requested),
            ..CompileOptions::default()
        };
        let mut session = create_session(&model, &options, 2);
        let actual = session.run_inference(&input, min_score).unwrap();
        assert!(
            actual.len() == expected.len() && actual.is_sorted_by(|a, b| a.score >= b.score),
            "seed {seed}: {} for {}",
            actual.len(),
            expected.len()
        );
        for Detection { class, score, bounds } in expected {
            let is_same = |actual: &Detection| {
                let (a, b) = (actual.bounds, bounds);
                let offsets =
                    [a.left - b.left, a.top - b.top, a.right - b.right, a.bottom - b.bottom];
                actual.class == class
                    && (actual.score - score).abs() < 1e-4
                    && offsets.iter().all(|it| it.abs() < 0.01)
            };
            assert!(actual.iter().any(is_same), "seed {seed}");
        }
    }
}

#[test]
fn results_are_independent_of_thread_count_and_previous_sizes() {
    for seed in get_seeds(12) {
        let (model, input) = create_model_and_input(seed);
        let run_session = |threads, other_sizes: usize| {
            let mut session = create_session(&model, &CompileOptions::default(), threads);
            for index in 1..=other_sizes {
                session
                    .run_inference(&InputTensor::new(InputSize::new(32, 32 * index).unwrap()), 0.5)
                    .unwrap();
            }
            session.run_inference(&input, 0.3).unwrap().to_vec()
        };
        let single_threaded = run_session(1, 0);
        assert!(!single_threaded.is_empty());
        assert_eq!(
            run_session(3, if seed == 0 { MAX_CACHED_PLANS } else { 1 }),
            single_threaded,
            "seed {seed}"
        );
        assert_eq!(run_session(8, 0), single_threaded, "seed {seed}");
    }
}

#[test]
fn size_limit_omits_only_the_coarsest_of_three_levels() {
    for (seed, level_count) in [(0, 2), (7, 3), (15, 3), (23, 3)] {
        let (mut model, input) = create_model_and_input(seed);
        model.graph.head.postprocess = Postprocess::TopK;
        model.graph.head.max_detections = crate::limits::MAX_DETECTIONS;
        assert_eq!(model.graph.head.levels.len(), level_count);
        let options = CompileOptions { classes: Some(vec![0]), ..CompileOptions::default() };
        let mut session = create_session(&model, &options, 2);
        let limited = session.run_inference_up_to(&input, 0.0, 40.0).unwrap().to_vec();
        let all = session.run_inference_up_to(&input, 0.0, 200.0).unwrap().to_vec();

        let candidates = lock(&session.candidates).sort_candidates().to_vec();
        let kept = all.iter().zip(candidates).filter(|(_, candidate)| candidate.level < 2);
        assert_eq!(limited, Vec::from_iter(kept.map(|(&detection, _)| detection)), "seed {seed}");
        let fraction = session.model().estimate_cost_fraction(input.size(), 40.0);
        let is_reduced = [limited.len() < all.len(), fraction < 1.0];
        assert_eq!(is_reduced, [level_count == 3; 2], "seed {seed}");
    }
}

#[test]
fn int8_is_default_only_with_calibration() {
    let (calibrated, _) = create_model_and_input(0);
    let plain = Model { calibration: None, ..calibrated.clone() };
    for kernels in get_supported_kernel_sets() {
        let get_precision = |model, precision| {
            let options =
                CompileOptions { kernels: Some(kernels), precision, ..CompileOptions::default() };
            compile_model(model, &options).map(|compiled| compiled.precision())
        };

        assert_eq!(get_precision(&calibrated, None).unwrap(), Precision::Int8);
        assert_eq!(get_precision(&calibrated, Some(Precision::Int8)).unwrap(), Precision::Int8);
        assert_eq!(get_precision(&calibrated, Some(Precision::Half)).unwrap(), Precision::Half);
        assert_eq!(get_precision(&plain, None).unwrap(), Precision::Half);
        assert!(matches!(
            get_precision(&plain, Some(Precision::Int8)),
            Err(CompileError::NotCalibrated)
        ));
    }
}

#[test]
fn rejects_graph_exceeding_mac_or_weight_limit() {
    use crate::graph::{Attention, Node, Op};
    let size = InputSize::new(1280, 1280).unwrap();
    // Chains `operations`, and connects the last to the head.
    let compile_chain = |operations: Vec<(Op, usize, usize)>| {
        let mut model = Model { calibration: None, ..create_model_and_input(0).0 };
        let graph = &mut model.graph;
        graph.nodes.truncate(1);
        for (op, operands, channels) in
            operations.into_iter().chain([(Op::Slice { start: 0 }, 1, 4)])
        {
            graph.nodes.push(Node {
                op,
                inputs: vec![graph.nodes.len() - 1; operands],
                channels,
                stride: 1,
            });
        }
        let last = graph.nodes.len() - 1;
        (graph.head.levels, graph.head.bins) =
            (vec![crate::graph::Level { boxes: last, classes: last }], 1);
        compile_model(&model, &CompileOptions::default())
    };
    let attention = Attention { heads: 1, key_channels: 1, value_channels: 4, scale: 1.0 };
    let huge_attention = vec![(Op::Concat, 2, 6), (Op::Attention(attention), 1, 4)];
    let session =
        Session::new(compile_chain(huge_attention).unwrap(), ThreadPool::new(1).unwrap(), &[size]);
    assert!(matches!(session, Err(PlanError::MacLimit { .. })));

    let mut shifts = vec![(Op::Concat, 2700, 8100)];
    shifts.extend(
        (1..=12).flat_map(|step| {
            [(Op::Slice { start: 1 }, 1, 8100 - step), (Op::Silu, 1, 8100 - step)]
        }),
    );
    assert!(matches!(compile_chain(shifts), Err(CompileError::WeightLimit { .. })));
}

#[test]
fn concurrent_sessions_share_model_and_plans_with_equal_results() {
    let (model, input) = create_model_and_input(1);
    let compiled = compile_model(&model, &CompileOptions::default()).unwrap();
    let (shared_pool, other_pool) = (ThreadPool::new(2).unwrap(), ThreadPool::new(2).unwrap());
    let mut sessions = [Arc::clone(&shared_pool), shared_pool, other_pool]
        .map(|pool| Session::new(Arc::clone(&compiled), pool, &[input.size()]).unwrap());
    assert!(Arc::ptr_eq(&sessions[0].prepared_plans[0], &sessions[2].prepared_plans[0]));
    let expected = sessions[0].run_inference(&input, 0.3).unwrap().to_vec();
    assert!(!expected.is_empty());
    std::thread::scope(|scope| {
        for session in &mut sessions {
            scope.spawn(|| {
                for _ in 0..3 {
                    assert_eq!(session.run_inference(&input, 0.3).unwrap(), expected);
                }
            });
        }
    });
}

#[test]
fn rejects_worker_count_below_thread_count_or_above_limit() {
    let compiled = compile_model(&create_model_and_input(1).0, &CompileOptions::default()).unwrap();
    for (count, is_valid) in [(1, false), (2, true), (64, true), (65, false)] {
        let pool = ThreadPool::new(2).unwrap();
        let session = Session::with_worker_count(Arc::clone(&compiled), pool, &[], count);
        assert_eq!(session.is_ok(), is_valid, "{count} workers");
    }
}

/// Panics in the first job of layer 1, and otherwise delegates to `layers`.
struct PanicOnce {
    layers: Arc<dyn PackedLayers>,
    has_panicked: std::sync::atomic::AtomicBool,
}

impl PackedLayers for PanicOnce {
    unsafe fn run(&self, layer: usize, job: &Job, indirection: &mut Vec<IndirectionEntry>) {
        if layer == 1 && !self.has_panicked.swap(true, std::sync::atomic::Ordering::Relaxed) {
            panic!("injected failure");
        }
        // SAFETY: the same contract.
        unsafe { self.layers.run(layer, job, indirection) }
    }

    fn measure_peak_mac_rate(&self, int8: bool) -> f64 {
        self.layers.measure_peak_mac_rate(int8)
    }
}

#[test]
fn kernel_panic_returns_error_and_session_remains_usable() {
    let (model, input) = create_model_and_input(1);
    let options = CompileOptions::default();
    let expected = create_session(&model, &options, 1).run_inference(&input, 0.3).unwrap().to_vec();
    let mut compiled = compile_model(&model, &options).unwrap();
    let layers = Arc::clone(&compiled.layers);
    Arc::get_mut(&mut compiled).unwrap().layers =
        Arc::new(PanicOnce { layers, has_panicked: false.into() });
    let mut session = Session::new(compiled, ThreadPool::new(3).unwrap(), &[]).unwrap();
    let error = session.run_inference(&input, 0.3).unwrap_err();
    assert_eq!(error.to_string(), "an inference worker panicked: injected failure");
    assert_eq!(session.run_inference(&input, 0.3).unwrap(), expected);
}
