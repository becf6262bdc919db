//! Loads each model once, however many cameras use it.

use anyhow::Result;
use pisight_inference::InputSizeSpec;

use crate::config::{Config, ModelConfig, find_classes};
use crate::model_loader::{
    DefaultModel, LoadedModel, compile_model, get_configured_path, is_built_in, load_model,
};

/// Returns the model of each of `cameras`. All have the same thread pool.
pub fn load_shared_models(cameras: &[Config]) -> Result<Vec<LoadedModel>> {
    let mut models = Vec::<LoadedModel>::new();
    for camera in cameras {
        let has_same_weights = |other: &Config| get_weights_key(other) == get_weights_key(camera);
        let compiled;
        let shared = match cameras[..models.len()].iter().position(has_same_weights) {
            Some(index) => &models[index],
            None => {
                // It reports the classes of all its cameras, and each keeps its own.
                let users = cameras.iter().filter(|it| has_same_weights(it)).map(|it| &it.model);
                let needs_all = users.clone().any(|config| config.classes.is_empty());
                let classes = users.filter(|_| !needs_all).flat_map(|it| it.classes.clone());
                let config = ModelConfig { classes: classes.collect(), ..camera.model.clone() };
                compiled =
                    compile_model(&load_model(&config, get_default_model(camera))?, &config)?;
                &compiled
            }
        };
        let classes = find_classes(shared.compiled.names(), &camera.model.classes)?;
        let model = LoadedModel {
            compiled: shared.compiled.clone(),
            thread_pool: models.first().unwrap_or(shared).thread_pool.clone(),
            export_size: shared.export_size,
            size: camera.model.size.unwrap_or(InputSizeSpec::LongSideOf(shared.export_size)),
            classes: (!classes.is_empty()).then_some(classes),
        };
        models.push(model);
    }
    Ok(models)
}

/// Whether `camera` uses the detector of the test scene.
pub fn uses_built_in_model(camera: &Config) -> bool {
    is_built_in(&camera.model, get_default_model(camera))
}

fn get_default_model(camera: &Config) -> DefaultModel {
    DefaultModel::for_source(&camera.source.get_spec())
}

/// Returns the settings that determine the packed weights and the class names.
fn get_weights_key(camera: &Config) -> impl PartialEq {
    let ModelConfig { precision, kernels, labels, .. } = &camera.model;
    let path = get_configured_path(&camera.model).map(|path| path.canonicalize().unwrap_or(path));
    (uses_built_in_model(camera), path, *precision, *kernels, labels.clone())
}
