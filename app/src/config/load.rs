//! Merges flags, the settings file and defaults into one [`Config`].

use std::collections::BTreeMap;
use std::path::Path;

use clap::ArgMatches;
use clap::parser::ValueSource;

use super::file::{FileEntry, FileValue, read_entries};
use super::names::find_closest_match;
use super::origin::{Origin, RawValue};
use super::sections::{reject_process_key, take_sections};
use super::setting::{Arity, Group, OFF, Setting};
use super::settings::RUN_GROUPS;
use super::types::Config;
use crate::error::UsageError;

/// Entries by the name of their setting.
type EntryIndex = BTreeMap<&'static str, FileEntry>;

/// Builds the configuration of a command that has the settings in `groups`. The file may also have
/// the keys of other commands, which are among `known_keys`.
pub fn load_config(
    groups: &[Group],
    flags: &ArgMatches,
    file: Option<&Path>,
    known_keys: &[&'static str],
) -> Result<Config, UsageError> {
    let mut entries = file.map(read_entries).transpose()?.unwrap_or_default();
    let sections = take_sections(&mut entries)?;
    let defaults = index_entries(entries, known_keys)?;
    let mut config = build_config(groups, flags, &defaults, &EntryIndex::new())?;
    let names = Vec::from_iter(groups.iter().flat_map(|group| group.settings).map(|it| it.name));
    let runs_cameras = names.contains(&"source");
    if runs_cameras {
        config.warnings.extend(list_ignored_keys(&defaults, &names));
    }
    for (name, entries) in sections {
        let entries = index_entries(entries, known_keys)?;
        entries.iter().try_for_each(|(key, entry)| reject_process_key(key, entry))?;
        if !runs_cameras {
            continue;
        }
        config.warnings.extend(list_ignored_keys(&entries, &names));
        let mut camera = build_config(groups, flags, &defaults, &entries)?;
        camera.section_name = Some(name.clone());
        let reject = |reason| Err(camera.create_error(reason));
        if ["source", "SOURCE"].into_iter().any(|name| flags.contains_id(name)) {
            return reject("--source cannot be used with sections; give each its `source`");
        } else if camera.source.spec.is_none() {
            return reject("it has no `source`; `pisight cameras` lists those that are attached");
        }
        camera.validate()?;
        // A missing camera must not stop the others.
        (camera.servers.camera_name, camera.source.wait_for_source) = (Some(name.value), true);
        config.sections.push(camera);
    }
    if config.sections.is_empty() {
        config.validate()?;
    }
    Ok(config)
}

/// Flags override `section`, and that overrides `defaults`.
fn build_config(
    groups: &[Group],
    flags: &ArgMatches,
    defaults: &EntryIndex,
    section: &EntryIndex,
) -> Result<Config, UsageError> {
    let has_flag = |name: &str| flags.value_source(name) == Some(ValueSource::CommandLine);
    let all_settings = || groups.iter().flat_map(|group| group.settings);
    let (mut config, mut applied_names) = (Config::default(), Vec::new());
    let settings = groups.iter().flat_map(|group| group.settings.iter().map(move |it| (group, it)));
    for (group, setting) in settings {
        let is_conflicting = |other: &&Setting| {
            setting.conflict == Some(other.name) || other.conflict == Some(setting.name)
        };
        let conflict = all_settings().find(is_conflicting).map(|other| other.name);
        let is_overridden = has_flag(setting.name) && setting.arity != Arity::CumulativeList
            || conflict.is_some_and(has_flag);
        let is_replaced = setting.arity != Arity::CumulativeList
            && section.contains_key(setting.name)
            || conflict.is_some_and(|other| section.contains_key(other));
        let entries =
            [defaults.get(setting.name).filter(|_| !is_replaced), section.get(setting.name)];
        let mut values = Vec::new();
        if !is_overridden && means_the_same_as_in_run(setting) {
            for entry in entries.into_iter().flatten() {
                values.extend(get_file_values(setting, entry)?);
            }
        }
        values.retain(|_| group.is_read_from_file);
        if has_flag(setting.name) {
            let texts = flags.get_raw(setting.name).into_iter().flatten();
            values.extend(texts.map(|text| Origin::Flag.attach(text.to_owned())));
        }

        if let Some(first) = values.first() {
            // clap checks conflicts between flags.
            if let Some(other) = conflict.filter(|it| applied_names.contains(it) && !has_flag(it)) {
                let message = format!("`{}` cannot be used with `{other}`", setting.name);
                return Err(first.origin.create_error(message));
            }
            applied_names.push(setting.name);
        } else if setting.is_required {
            let value_name = setting.value_name().unwrap_or_default();
            return Err(UsageError(format!("--{} {value_name} is required", setting.name)));
        } else {
            values.extend(setting.default.map(|text| Origin::Flag.attach(text.into())));
        }
        values.iter().try_for_each(|value| setting.apply_value(&mut config, value))?;
    }

    Ok(config)
}

/// The file describes `run`, so its `zone` is not the filter of that name in `events`.
fn means_the_same_as_in_run(setting: &Setting) -> bool {
    let mut run_settings = RUN_GROUPS.iter().flat_map(|group| group.settings);
    run_settings
        .all(|other| other.name != setting.name || other.value_name() == setting.value_name())
}

/// Keys match in any letter case, and with `_` for `-`.
fn index_entries(
    entries: Vec<FileEntry>,
    known_keys: &[&'static str],
) -> Result<EntryIndex, UsageError> {
    let mut index = BTreeMap::new();
    for entry in entries {
        let FileEntry { key, origin, value } = &entry;
        if matches!(value, FileValue::Nested | FileValue::Section(_)) {
            let hint = "the only sections are [camera.NAME], and each flag has its own line";
            let message = format!("`{key}` must be a value or a list; {hint}");
            return Err(origin.create_error(message));
        }
        let normalized = key.to_lowercase().replace('_', "-");
        let Some(&name) = known_keys.iter().find(|&&name| name == normalized) else {
            let hint = suggest_key(&normalized, known_keys);
            return Err(origin.create_error(format_args!("unknown key `{key}`; {hint}")));
        };
        if index.contains_key(name) {
            return Err(origin.create_error(format_args!("`{name}` is set twice; keep one")));
        }
        index.insert(name, entry);
    }
    Ok(index)
}

/// Describes each of `entries` that is not among the `run_keys`. `camera` or `class`, which filter
/// `events`, would otherwise look as if they applied.
fn list_ignored_keys(entries: &EntryIndex, run_keys: &[&str]) -> impl Iterator<Item = UsageError> {
    entries.iter().filter(|(name, _)| !run_keys.contains(name)).map(|(name, entry)| {
        let hint = suggest_key(name, run_keys);
        entry.origin.create_error(format_args!("ignoring `{name}`, another command's key; {hint}"))
    })
}

fn suggest_key(key: &str, known_keys: &[&str]) -> String {
    match find_closest_match(key, known_keys.iter().copied()) {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => "the keys are the flags of `pisight run --help`".to_owned(),
    }
}

fn get_file_values(setting: &Setting, entry: &FileEntry) -> Result<Vec<RawValue>, UsageError> {
    let reject =
        |reason| Err(entry.origin.create_error(format_args!("`{}` {reason}", setting.name)));
    let create_single = |text: &str| Ok(vec![entry.origin.attach(text.into())]);
    let is_switch = setting.value_name().is_none();
    match (&entry.value, setting.arity) {
        (FileValue::Boolean(false), Arity::Optional(_)) => create_single(OFF),
        (FileValue::Boolean(false), _) => Ok(Vec::new()),
        (FileValue::Boolean(true), _) if is_switch => create_single(""),
        (FileValue::Boolean(true), Arity::Optional(implied)) => create_single(implied),
        (FileValue::Boolean(true), _) => reject("needs a value in place of true"),
        (FileValue::Scalars(values), _) if !is_switch => {
            if values.len() <= 1 || setting.is_list() {
                return Ok(values.clone());
            }
            // `crop = [0, 0, 640, 360]` means `crop = "0,0,640,360"`.
            let numbers = values.iter().map(|value| value.parse::<f64>().and(value.to_text()).ok());
            match numbers.collect::<Option<Vec<_>>>() {
                Some(numbers) => create_single(&numbers.join(",")),
                None => reject("takes one value, not a list"),
            }
        }
        _ => reject("must be true or false, without quotes"),
    }
}
