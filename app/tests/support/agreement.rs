//! The agreement between two outputs of `detect --json`.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::parse_json_lines;
use super::scene::parse_box;

/// The detections of each image, by file name.
fn group_by_image(json_lines: &str) -> HashMap<String, Vec<Value>> {
    let parse_entry = |line: Value| {
        let name = Path::new(line["source"].as_str().unwrap()).file_name().unwrap();
        (name.to_str().unwrap().to_owned(), line["detections"].as_array().unwrap().clone())
    };
    parse_json_lines(json_lines).into_iter().map(parse_entry).collect()
}

/// The fraction of both outputs' detections with a score of at least 0.4 that the other matches.
pub fn compute_agreement(expected: &str, actual: &str) -> f64 {
    let get_score = |detection: &Value| detection["score"].as_f64().unwrap();
    let is_match = |a: &Value, b: &Value| {
        a["class"] == b["class"]
            && (get_score(a) - get_score(b)).abs() <= 0.1
            && parse_box(a).compute_iou(&parse_box(b)) >= 0.85
    };
    let (expected, actual) = (group_by_image(expected), group_by_image(actual));
    assert_eq!(expected.len(), actual.len());
    let mut matches = Vec::new();
    for (name, actual) in &actual {
        for (detections, counterparts) in [(actual, &expected[name]), (&expected[name], actual)] {
            let confident = detections.iter().filter(|detection| get_score(detection) >= 0.4);
            matches.extend(
                confident
                    .map(|detection| counterparts.iter().any(|other| is_match(detection, other))),
            );
        }
    }
    matches.iter().filter(|&&is_matched| is_matched).count() as f64 / matches.len() as f64
}
