//! The definition of one setting, from which its flag, its help and its key in the file follow.

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ValueHint, value_parser};

use super::origin::{Origin, RawValue};
use super::types::Config;
use crate::error::UsageError;

/// The value that turns off a setting of [`Arity::Optional`], as `false` does in the file.
pub const OFF: &str = "off";

/// Parses a value into its field of the configuration.
pub type Parser = fn(&mut Config, &RawValue) -> Result<()>;

#[derive(Clone, Copy)]
pub enum Kind {
    /// Takes no value.
    Switch(fn(&mut Config) -> &mut bool),
    /// Takes a value, whose placeholder in the help is given.
    Value(&'static str, Parser),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    One,
    /// One, which is this text if the flag stands alone.
    Optional(&'static str),
    /// Any number. Flags replace the file's list.
    List,
    /// A list in which one value may hold several, separated by commas.
    CommaList,
    /// A list to which flags add.
    CumulativeList,
}

#[derive(Clone, Copy)]
pub struct Setting {
    /// The long flag, and the key in the file. A name in capitals is that of a positional argument.
    pub name: &'static str,
    pub kind: Kind,
    pub arity: Arity,
    pub default: Option<&'static str>,
    pub is_required: bool,
    /// The name of a setting that cannot be combined with this one.
    pub conflict: Option<&'static str>,
    help: &'static str,
    short: Option<char>,
    choices: &'static [&'static str],
}

/// Settings that share a heading in the help.
#[derive(Clone, Copy)]
pub struct Group {
    pub heading: Option<&'static str>,
    pub settings: &'static [Setting],
    /// False if the command takes these settings only from flags.
    pub is_read_from_file: bool,
}

impl Group {
    pub const fn new(settings: &'static [Setting]) -> Self {
        Self { heading: None, settings, is_read_from_file: true }
    }

    pub const fn with_heading(self, heading: &'static str) -> Self {
        Self { heading: Some(heading), ..self }
    }

    pub const fn ignoring_file(self) -> Self {
        Self { is_read_from_file: false, ..self }
    }
}

/// The name and help of a setting, which its kind completes.
pub struct Flag {
    name: &'static str,
    help: &'static str,
}

impl Flag {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    pub const fn switch(self, field: fn(&mut Config) -> &mut bool) -> Setting {
        self.with_kind(Kind::Switch(field))
    }

    pub const fn value(self, value_name: &'static str, parser: Parser) -> Setting {
        self.with_kind(Kind::Value(value_name, parser))
    }

    const fn with_kind(self, kind: Kind) -> Setting {
        let (Self { name, help }, arity, is_required) = (self, Arity::One, false);
        let (default, conflict, short) = (None, None, None);
        Setting { name, kind, arity, default, is_required, conflict, help, short, choices: &[] }
    }
}

impl Setting {
    pub const fn with_arity(self, arity: Arity) -> Self {
        Self { arity, ..self }
    }

    pub const fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn with_short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    pub const fn with_choices(self, choices: &'static [&'static str]) -> Self {
        Self { choices, ..self }
    }

    pub const fn conflicting_with(self, name: &'static str) -> Self {
        Self { conflict: Some(name), ..self }
    }

    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn value_name(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Switch(_) => None,
            Kind::Value(value_name, _) => Some(value_name),
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.arity, Arity::List | Arity::CommaList | Arity::CumulativeList)
    }

    fn is_positional(&self) -> bool {
        self.name.starts_with(char::is_uppercase)
    }

    /// The flag. Its values stay unparsed, since clap would quote a bad URL with its password.
    pub fn to_arg(self) -> Arg {
        let long = (!self.is_positional()).then_some(self.name);
        let arg = Arg::new(self.name).long(long).short(self.short).help(self.help);
        let arg = arg.conflicts_with_all(self.conflict);
        let Some(value_name) = self.value_name() else { return arg.action(ArgAction::SetTrue) };
        let arg = arg.value_name(value_name).default_value(self.default);
        let arg = arg.allow_hyphen_values(value_name == "OFFSET");
        let arg = match self.choices {
            [] => arg.value_parser(value_parser!(std::ffi::OsString)),
            choices => arg.value_parser(PossibleValuesParser::new(choices)),
        };
        let arg = arg.value_hint(match value_name {
            "DIR" => ValueHint::DirPath,
            "PROGRAM" => ValueHint::ExecutablePath,
            "FILE" | "PATH" | "IMAGE" | "INPUT" | "SRC" | "SOURCE" => ValueHint::AnyPath,
            _ => ValueHint::Unknown,
        });
        match self.arity {
            Arity::One => arg,
            Arity::Optional(implied) => arg.num_args(0..=1).default_missing_value(implied),
            Arity::List | Arity::CommaList | Arity::CumulativeList => arg.action(ArgAction::Append),
        }
    }

    /// Stores `value` in `config`. A switch ignores the text.
    pub fn apply_value(&self, config: &mut Config, value: &RawValue) -> Result<(), UsageError> {
        self.parse_value(config, value).map_err(|reason| {
            let name = self.name;
            value.origin.create_error(match (&value.origin, self.arity) {
                (Origin::File(..), _) => format!("bad value for `{name}`: {reason:#}"),
                _ if self.is_positional() => format!("bad value for {name}: {reason:#}"),
                (_, Arity::Optional(_)) => {
                    format!("bad value for --{name}: {reason:#}; a SOURCE goes before this flag")
                }
                _ => format!("bad value for --{name}: {reason:#}"),
            })
        })
    }

    fn parse_value(&self, config: &mut Config, value: &RawValue) -> Result<()> {
        let is_choice = self.choices.is_empty() || self.choices.iter().any(|it| value.value == *it);
        ensure!(is_choice, "use one of {}", self.choices.join(", "));
        match self.kind {
            Kind::Switch(field) => *field(config) = true,
            Kind::Value(_, parse) if self.arity == Arity::CommaList => {
                for item in value.to_text()?.split(',') {
                    parse(config, &value.origin.attach(item.into()))?;
                }
            }
            Kind::Value(_, parse) => parse(config, value)?,
        }
        Ok(())
    }
}

pub fn set<T>(field: &mut T, parsed: Result<T>) -> Result<()> {
    parsed.map(|value| *field = value)
}

pub fn set_some<T>(field: &mut Option<T>, parsed: Result<T>) -> Result<()> {
    set(field, parsed.map(Some))
}

pub fn push<T>(field: &mut Vec<T>, parsed: Result<T>) -> Result<()> {
    parsed.map(|value| field.push(value))
}
