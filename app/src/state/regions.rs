//! The changes that the web page makes to a camera's zones, lines and masks.
//!
//! They are saved apart from the settings, which the service cannot write, and applied over them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pisight_pipeline::atomic_file::write_durably;
use pisight_pipeline::regions::{RegionHandle, RegionSet};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::system::directories::get_state_directory;

/// Regions in the JSON form of a [`RegionSet`], by kind and name. `None` deletes one.
pub type RegionChanges = BTreeMap<String, BTreeMap<String, Option<Value>>>;

#[derive(Debug, thiserror::Error)]
pub enum RegionUpdateError {
    #[error("{0}")]
    Invalid(String),
    #[error("the privacy mask \"{0}\" is in the settings, and can be changed only there")]
    Locked(String),
    #[error("cannot save the regions in the state directory: {0}")]
    Io(#[from] io::Error),
}

/// The regions of one camera.
#[derive(Debug)]
pub struct RegionStore {
    handle: RegionHandle,
    /// Those of the settings.
    configured: Arc<RegionSet>,
    /// The file for the camera's name, and a copy for its source.
    paths: Option<[PathBuf; 2]>,
    /// Locked during an update.
    edits: Mutex<Vec<Edit>>,
}

/// A saved change. It lapses when its region is changed in the settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Edit {
    kind: String,
    name: String,
    /// The region in the settings at the time of the change.
    configured: Option<Value>,
    region: Option<Value>,
}

impl RegionStore {
    /// Applies the saved changes of `camera_name` to `handle`, which holds the settings' regions.
    /// The privacy masks that were drawn for `source` are added to them, so that a new or shared
    /// camera name exposes nothing. An unreadable file is an error, since it may contain such masks.
    pub fn load(camera_name: &str, source: &str, handle: RegionHandle) -> Result<Self> {
        let file_names = [
            format!("{}.json", utf8_percent_encode(camera_name, NON_ALPHANUMERIC)),
            format!("source-{}.json", hex::encode(&Sha256::digest(source)[..8])),
        ];
        let paths =
            get_state_directory().map(|it| file_names.map(|name| it.join("regions").join(name)));
        let mut store =
            Self { configured: handle.get_regions(), handle, paths, edits: Mutex::default() };
        let mut edits = Vec::<Edit>::new();
        for (index, path) in store.paths.iter().flatten().enumerate().filter(|it| it.1.exists()) {
            let mut apply_file = || -> Result<()> {
                let mut file_edits: Vec<Edit> = serde_json::from_slice(&fs::read(path)?)?;
                let is_new_mask = |edit: &Edit| {
                    let is_same = |it: &Edit| (&it.kind, &it.region) == (&edit.kind, &edit.region);
                    edit.kind == "privacy_masks" && !edits.iter().any(is_same)
                };
                file_edits.retain(|it| index == 0 || is_new_mask(it));
                store.rename_colliding_masks(&mut file_edits, &edits);
                file_edits.retain(|it| it.configured == store.find_configured(&it.kind, &it.name));
                edits.extend(file_edits);
                store.handle.replace_regions(store.apply_edits(&edits)?);
                Ok(())
            };
            apply_file().with_context(|| {
                format!("cannot read the regions in {}; repair or delete it", path.display())
            })?;
        }
        store.edits = Mutex::new(edits);
        Ok(store)
    }

    /// The regions in effect.
    pub fn get_current(&self) -> Arc<RegionSet> {
        self.handle.get_regions()
    }

    /// The regions of the settings.
    pub fn configured(&self) -> &RegionSet {
        &self.configured
    }

    /// Saves and applies all of `changes`, or none. It blocks on the disk.
    pub fn update_regions(
        &self,
        changes: RegionChanges,
        event_classes: &[String],
    ) -> Result<(), RegionUpdateError> {
        let mut saved_edits = self.edits.lock().unwrap_or_else(PoisonError::into_inner);
        let mut edits = saved_edits.clone();
        for (kind, regions) in changes {
            for (name, region) in regions {
                let configured = self.find_configured(&kind, &name);
                edits.retain(|edit| (&edit.kind, &edit.name) != (&kind, &name));
                if region != configured {
                    edits.push(Edit { kind: kind.clone(), name, configured, region });
                }
            }
        }
        let regions = self.apply_edits(&edits)?;
        regions.validate(event_classes).map_err(|it| RegionUpdateError::Invalid(it.to_string()))?;
        for path in
            self.paths.as_ref().ok_or_else(|| io::Error::other("there is no home directory"))?
        {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            write_durably(path, format!("{:#}\n", json!(edits)).as_bytes())?;
        }
        self.handle.replace_regions(regions);
        *saved_edits = edits;
        Ok(())
    }

    /// Renames each drawn privacy mask that has the name of a configured one, or of one in
    /// `applied_edits`, so that both apply.
    fn rename_colliding_masks(&self, edits: &mut [Edit], applied_edits: &[Edit]) {
        let is_taken = |name: &str| {
            self.find_configured("privacy_masks", name).is_some()
                || applied_edits.iter().any(|it| it.kind == "privacy_masks" && it.name == name)
        };
        for index in 0..edits.len() {
            let Edit { kind, mut name, .. } = edits[index].clone();
            if kind == "privacy_masks" && is_taken(&name) {
                while is_taken(&name) || edits.iter().any(|it| it.kind == kind && it.name == name) {
                    name.push_str(" (drawn)");
                }
                edits[index].name = name;
            }
        }
    }

    fn find_configured(&self, kind: &str, name: &str) -> Option<Value> {
        json!(*self.configured).get(kind)?.get(name).cloned()
    }

    fn apply_edits(&self, edits: &[Edit]) -> Result<RegionSet, RegionUpdateError> {
        let mut regions = json!(*self.configured);
        for Edit { kind, name, configured, region } in edits {
            if kind == "privacy_masks" && configured.is_some() {
                return Err(RegionUpdateError::Locked(name.clone()));
            }
            let Some(Value::Object(regions)) = regions.get_mut(kind) else {
                return Err(RegionUpdateError::Invalid(format!(
                    "{kind:?} is not a kind of region"
                )));
            };
            regions.remove(name);
            regions.extend(region.clone().map(|region| (name.clone(), region)));
        }
        serde_json::from_value(regions).map_err(|it| RegionUpdateError::Invalid(it.to_string()))
    }
}
