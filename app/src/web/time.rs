//! Deserializes the parameters `since` and `until`, in the forms of the command line.

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::config::TimeBound;

pub(super) fn deserialize_since<'de, D: Deserializer<'de>, T: From<Timestamp>>(
    deserializer: D,
) -> Result<T, D::Error> {
    parse_parameter(&String::deserialize(deserializer)?, TimeBound::Since).map(T::from)
}

pub(super) fn deserialize_until<'de, D: Deserializer<'de>, T: From<Timestamp>>(
    deserializer: D,
) -> Result<T, D::Error> {
    parse_parameter(&String::deserialize(deserializer)?, TimeBound::Until).map(T::from)
}

fn parse_parameter<E: Error>(text: &str, bound: TimeBound) -> Result<Timestamp, E> {
    // The unescaped `+` of an offset is decoded as a space.
    text.replace(' ', "+").parse().or_else(|_| bound.parse_time(text)).map_err(E::custom)
}
