//! Reads the settings file into keys and values with their line numbers.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::origin::{Origin, RawValue};
use crate::error::UsageError;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct FileEntry {
    pub key: String,
    pub origin: Origin,
    pub value: FileValue,
}

#[derive(Debug)]
pub enum FileValue {
    Boolean(bool),
    /// One string or number, or the items of an array of them.
    Scalars(Vec<RawValue>),
    Section(Vec<FileEntry>),
    /// Any other array.
    Nested,
}

/// Returns the entries in the file's order.
pub fn read_entries(path: &Path) -> Result<Vec<FileEntry>, UsageError> {
    let (text, path) = (read_text(path)?, Arc::<Path>::from(path));
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let get_line = |offset: usize| 1 + line_ends.partition_point(|&end| end < offset);
    let get_origin = |offset| Origin::File(path.clone(), get_line(offset));
    // The library's own report quotes the line, which may hold a password.
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(get_line(offset) - 1).unwrap_or_default();
        let hint = if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "type its spaces again, as one is a no-break space from a web page"
        } else {
            "write key = value, with text in straight quotes"
        };
        get_origin(offset).create_error(format_args!("{}; {hint}", error.message()))
    })?;

    Ok(list_entries(table.get_ref(), &get_origin))
}

/// `get_origin` takes a byte offset.
fn list_entries(table: &DeTable<'_>, get_origin: &impl Fn(usize) -> Origin) -> Vec<FileEntry> {
    let read_scalar = |value: &Spanned<DeValue<'_>>| {
        Some(get_origin(value.span().start).attach(format_scalar(value.get_ref())?.into()))
    };
    let to_value = |scalars: Option<_>| scalars.map_or(FileValue::Nested, FileValue::Scalars);
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entries = pairs.into_iter().map(|(key, value)| {
        let value = match value.get_ref() {
            DeValue::Boolean(value) => FileValue::Boolean(*value),
            DeValue::Table(section) => FileValue::Section(list_entries(section, get_origin)),
            DeValue::Array(items) => to_value(items.iter().map(read_scalar).collect()),
            _ => to_value(read_scalar(value).map(|scalar| vec![scalar])),
        };
        FileEntry { key: key.get_ref().to_string(), origin: get_origin(key.span().start), value }
    });
    entries.collect()
}

fn read_text(path: &Path) -> Result<String, UsageError> {
    let create_error = |reason: &dyn fmt::Display| {
        UsageError(format!("cannot read the settings file {}: {reason}", path.display()))
    };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| create_error(&error))? as u64 > MAX_BYTES {
        return Err(create_error(&"it is over 1 MB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(create_error(&"it is not Unicode text; save it as UTF-8")),
    }
}

fn format_scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Boolean(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
