//! Where a value came from, so that an error about it can name its flag or line.

use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use pisight_pipeline::source::SourceSpec;

use super::parse::{parse_duration, parse_number};
use crate::error::UsageError;

#[derive(Clone, Debug)]
pub enum Origin {
    /// A flag or its default.
    Flag,
    /// The settings file and the line number.
    File(Arc<Path>, usize),
}

/// A value that can be checked only later, such as a class name.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub origin: Origin,
}

/// One value of a setting, before it is parsed.
pub type RawValue = Located<OsString>;

impl Origin {
    /// Prefixes `message` with the file and line, if the value came from a file.
    pub fn create_error(&self, message: impl Display) -> UsageError {
        UsageError(match self {
            Self::File(path, line) => format!("{}, line {line}: {message}", path.display()),
            Self::Flag => message.to_string(),
        })
    }

    pub fn attach<T>(&self, value: T) -> Located<T> {
        Located { value, origin: self.clone() }
    }
}

impl RawValue {
    pub fn to_text(&self) -> Result<&str> {
        self.value.to_str().context("it is not UTF-8")
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.to_text()?.parse().map_err(|error| anyhow!("{error}"))
    }

    pub fn to_number<T: FromStr + PartialOrd + Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Result<T> {
        parse_number(self.to_text()?, range)
    }

    pub fn to_duration(&self, range_seconds: RangeInclusive<u64>) -> Result<Duration> {
        parse_duration(self.to_text()?, range_seconds)
    }

    /// A path in a file is relative to that file, or to the home directory after `~/`.
    pub fn to_path(&self) -> Result<PathBuf> {
        anyhow::ensure!(!self.value.is_empty(), "the path is empty");
        let path = Path::new(&self.value);
        let Origin::File(file, _) = &self.origin else { return Ok(path.to_owned()) };
        let below_home = path.strip_prefix("~").ok().filter(|_| path != Path::new("~"));
        Ok(match below_home.zip(std::env::home_dir()) {
            Some((relative, home)) => home.join(relative),
            None => file.with_file_name("").join(path),
        })
    }

    /// A source or a program is a path only if it exists, and is no keyword such as `test`.
    pub fn to_path_or_name(&self) -> OsString {
        let is_file = matches!(SourceSpec::parse(&self.value), Ok(SourceSpec::File(_)));
        let path = self.to_path().ok().filter(|path| is_file && path.exists());
        path.map_or_else(|| self.value.clone(), PathBuf::into_os_string)
    }
}
