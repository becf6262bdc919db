//! The result of one check.

/// The result of a check that did not fail. A warning, like an error, includes a hint.
#[derive(Debug, PartialEq)]
pub enum CheckResult {
    Passed(String),
    Warning(String),
}
