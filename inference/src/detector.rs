//! Preprocessing and inference in one call, from an image to labeled boxes.

use crate::compiled_model::{CompileError, CompileOptions, CompiledModel, PlanError};
use crate::detection::{Detection, ImageBox};
use crate::image::ImageView;
use crate::model::Model;
use crate::preprocess::Resampler;
use crate::session::{InferenceError, Session};
use crate::tensor::{InputSizeSpec, InputTensor};
use crate::thread_pool::{ThreadPool, ThreadPoolError};

/// Why a [`Detector`] cannot be created.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
#[expect(missing_docs, reason = "each variant wraps a documented error")]
pub enum DetectorError {
    ThreadPool(#[from] ThreadPoolError),
    Compile(#[from] CompileError),
    Plan(#[from] PlanError),
}

/// One object in an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LabeledDetection<'a> {
    /// The name of the class.
    pub label: &'a str,
    /// An index into [`Model::names`].
    pub class: usize,
    /// From 0 to 1.
    pub score: f32,
    /// Clamped to the image.
    pub bounds: ImageBox,
}

/// Detects objects in images of any size.
pub struct Detector {
    /// The minimum score of a detection; initially 0.25.
    pub min_score: f32,
    session: Session,
    size: InputSizeSpec,
    resampler: Resampler,
    input: InputTensor,
}

impl Detector {
    /// Compiles `model` with default options, to run at the long side of its export size.
    pub fn new(model: &Model) -> Result<Self, DetectorError> {
        let thread_pool = ThreadPool::new(ThreadPool::get_default_thread_count())?;
        let compiled = CompiledModel::compile(model, &CompileOptions::default(), &thread_pool)?;
        let session = Session::new(compiled, thread_pool, &[])?;
        Ok(Self::from_session(session, InputSizeSpec::LongSideOf(model.export_size)))
    }

    /// Letterboxes each image to `size`, and runs `session` on it.
    pub fn from_session(session: Session, size: InputSizeSpec) -> Self {
        let input = InputTensor::new(size.resolve_size(1, 1));
        Self { min_score: 0.25, session, size, resampler: Resampler::default(), input }
    }

    /// Returns the objects in `image`, which must not be empty, by descending score.
    pub fn detect_objects(
        &mut self,
        image: ImageView,
    ) -> Result<Vec<LabeledDetection<'_>>, InferenceError> {
        self.input.resize(self.size.resolve_size(image.width(), image.height()));
        let transform = self.resampler.letterbox_into(image, &mut self.input);
        let detections = self.session.run_inference(&self.input, self.min_score)?.to_vec();
        let names = self.session.model().names();
        let add_label = |Detection { class, score, bounds }| {
            let label = names.get(class).map_or("", String::as_str);
            LabeledDetection { label, class, score, bounds: transform.map_to_image(bounds) }
        };
        Ok(detections.into_iter().map(add_label).collect())
    }
}
