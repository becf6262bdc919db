//! A live run without the command line, for tests and benchmarks.

use std::time::Duration;

use pisight_inference::{CompileOptions, CompiledModel, InputSizeSpec, Model, ThreadPool};
use pisight_pipeline::broadcast::OverflowPolicy;
use pisight_pipeline::camera::{CameraConfig, DetectionConfig, SourceConfig};
use pisight_pipeline::event::{ClassRule, EventRules};
use pisight_pipeline::runtime::RuntimeConfig;
use pisight_pipeline::source::{CaptureOptions, Source, SourceFactory, SourceSpec};

pub type AnyError = Box<dyn std::error::Error>;

/// The test scene, unless `source` replaces it.
pub fn create_live_source(
    options: CaptureOptions,
    source: Option<Box<dyn Source>>,
) -> SourceConfig {
    SourceConfig::Live {
        factory: SourceFactory::new(SourceSpec::Test, options),
        source,
        repeat: false,
    }
}

/// Every frame of `source` is offered to the detector, and every class raises events.
pub fn create_configs(
    model: &Model,
    options: &CompileOptions,
    thread_count: usize,
    source: SourceConfig,
) -> (RuntimeConfig, CameraConfig) {
    let create_rule = |label: &String| ClassRule {
        label: label.clone(),
        confidence: 0.25,
        event_confidence: Some(0.4),
        min_size: 0.0,
    };
    let thread_pool = ThreadPool::new(thread_count).unwrap();
    let detection = DetectionConfig {
        model: CompiledModel::compile(model, options, &thread_pool).unwrap(),
        size: InputSizeSpec::LongSideOf(model.export_size),
        classes: None,
        min_interval: Duration::ZERO,
        has_roi_packing: false,
        rules: EventRules {
            classes: model.names.iter().map(create_rule).collect(),
            ..EventRules::default()
        },
    };
    let camera = CameraConfig {
        source,
        regions: Default::default(),
        crop: None,
        detection: Some(detection),
    };
    (RuntimeConfig::new(OverflowPolicy::Drop, thread_pool), camera)
}
