//! The JSON line that describes one frame's boxes.

use serde::{Serialize, Serializer};

use crate::frame::FrameMetadata;
use crate::geometry::{Detection, TrackedBox};
use crate::json::round_to_thousandths;

/// One frame, as `--json` prints it.
#[derive(Clone, Copy, Debug)]
pub struct FrameLine<'a> {
    /// The file or camera.
    pub source: &'a str,
    /// The model's class names.
    pub names: &'a [String],
    /// Its index and time.
    pub metadata: &'a FrameMetadata,
    /// Its width and height.
    pub size: (usize, usize),
    /// Those with an id also get a `track`.
    pub boxes: &'a [TrackedBox],
}

#[derive(Serialize)]
struct FrameJson<'a> {
    source: &'a str,
    frame: u64,
    time: f64,
    width: usize,
    height: usize,
    #[serde(serialize_with = "serialize_boxes")]
    detections: FrameLine<'a>,
}

#[derive(Serialize)]
struct BoxJson<'a> {
    class: usize,
    label: &'a str,
    score: f32,
    r#box: [f32; 4],
    #[serde(skip_serializing_if = "Option::is_none")]
    track: Option<u64>,
}

impl FrameLine<'_> {
    /// Appends the JSON object to `buffer`, without a line break.
    pub fn write_json(self, buffer: &mut Vec<u8>) {
        let Self { source, metadata, size: (width, height), .. } = self;
        let time = round_to_thousandths(metadata.time.0.as_secs_f64());
        let json =
            FrameJson { source, frame: metadata.index, time, width, height, detections: self };
        serde_json::to_writer(buffer, &json).expect("it has no map and cannot fail");
    }
}

fn serialize_boxes<S: Serializer>(line: &FrameLine, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(line.boxes.iter().map(|&TrackedBox { id, class, score, bounds }| {
        BoxJson {
            class,
            label: &line.names[class],
            score: (score * 1e4).round() / 1e4,
            r#box: Detection { class, score, bounds }.round_edges(),
            track: id,
        }
    }))
}
