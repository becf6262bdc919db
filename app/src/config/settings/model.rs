//! The settings of the detector.

use pisight_inference::limits::MAX_THREADS;
use pisight_inference::{KernelSet, Precision};
use strum::VariantNames;

use crate::config::setting::{Arity, Flag, Group, set, set_some};

pub const MODEL: Group = Group::new(&[
    Flag::new(
        "model",
        "An ONNX export of a YOLO detector, or a compiled model [default: $PISIGHT_MODEL, \
         or else YOLO26n, which is downloaded once]",
    )
    .value("FILE", |config, value| set_some(&mut config.model.path, value.to_path())),
    Flag::new(
        "size",
        "The detector's input size: a long side such as 640, or an exact size such as \
         640x384, in multiples of 32 [default: the export's]",
    )
    .value("SIZE", |config, value| set_some(&mut config.model.size, value.parse())),
    Flag::new("precision", "The arithmetic [default: half, or int8 for a calibrated model]")
        .value("PRECISION", |config, value| set_some(&mut config.model.precision, value.parse()))
        .with_choices(Precision::VARIANTS),
    Flag::new("kernels", "The instruction set [default: the fastest that this CPU has]")
        .value("KERNELS", |config, value| set_some(&mut config.model.kernels, value.parse()))
        .with_choices(KernelSet::VARIANTS),
    Flag::new("threads", "The detector's threads [default: one for each core, up to 4]")
        .value("N", |config, value| {
            set_some(&mut config.model.thread_count, value.to_number(1..=MAX_THREADS))
        }),
    Flag::new("confidence", "The lowest score to report, from 0 to 1")
        .value("SCORE", |config, value| {
            set(&mut config.model.confidence, value.to_number(0.0..=1.0))
        })
        .with_default("0.25"),
    Flag::new("classes", "Report only these classes, such as person,car")
        .value("NAMES", |config, value| {
            let name = value.to_text()?.trim().to_owned();
            config.model.classes.extend((!name.is_empty()).then(|| value.origin.attach(name)));
            Ok(())
        })
        .with_arity(Arity::CommaList),
    Flag::new(
        "labels",
        "Class names in place of the model's own: one to a line, or a dataset's data.yaml",
    )
    .value("FILE", |config, value| set_some(&mut config.model.labels, value.to_path())),
])
.with_heading("Model");
