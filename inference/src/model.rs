//! A detector as loaded from a file, before it is compiled for a CPU or a size.

use crate::calibration::CalibrationTable;
use crate::graph::Graph;
use crate::limits;
use crate::tensor::InputSize;

/// A network with the names of its classes.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// The network, independent of input size.
    pub graph: Graph,
    /// One name for each class.
    pub names: Vec<String>,
    /// The size that the network was exported at.
    pub export_size: InputSize,
    /// Present if it was calibrated for int8.
    pub calibration: Option<CalibrationTable>,
}

/// Makes text from a file safe for one line of a terminal or a label.
pub fn sanitize_name(name: &str) -> String {
    let visible = name.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    visible.take(limits::MAX_NAME_LENGTH).collect::<String>().trim().to_owned()
}
