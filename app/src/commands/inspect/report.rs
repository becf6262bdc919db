//! The result of an inspection. Its serialized form is the output of `--json`.

use std::collections::BTreeMap;

use pisight_inference::onnx::{OperatorReport, Support};
use pisight_inference::report::Report;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Inspection {
    /// How often the file uses each ONNX operator. A compiled file has none.
    #[serde(rename = "operations")]
    pub operator_counts: BTreeMap<String, usize>,
    #[serde(rename = "problems")]
    pub unsupported_operators: Vec<UnsupportedOperator>,
    /// `None` if an operator is unsupported.
    #[serde(flatten)]
    pub compiled: Option<CompiledModelReport>,
}

#[derive(Serialize)]
pub struct UnsupportedOperator {
    #[serde(rename = "operation")]
    pub operator: String,
    pub name: String,
    pub reason: String,
}

#[derive(Serialize)]
pub struct CompiledModelReport {
    pub classes: Vec<String>,
    #[serde(rename = "calibrated")]
    pub is_calibrated: bool,
    pub kernels: &'static str,
    pub precision: &'static str,
    #[serde(flatten)]
    pub plan: Report,
}

impl Inspection {
    pub fn from_operators(operators: &[OperatorReport]) -> Self {
        let mut inspection = Self::default();
        for OperatorReport { kind, name, support } in operators.iter().cloned() {
            *inspection.operator_counts.entry(kind.clone()).or_default() += 1;
            if let Support::Unsupported(reason) = support {
                let unsupported = UnsupportedOperator { operator: kind, name, reason };
                inspection.unsupported_operators.push(unsupported);
            }
        }
        inspection
    }
}
