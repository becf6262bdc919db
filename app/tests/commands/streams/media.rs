//! The test scene's busy frame, encoded for the mock cameras.

use std::process::Command;
use std::sync::LazyLock;

use crate::scene;
use crate::support::{create_ffmpeg_command, run_expecting_success, run_shell};

/// Encodes with these ffmpeg options, which may add an input.
pub fn encode_scene(options: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let (input, output) = (directory.path().join("in.bmp"), directory.path().join("out"));
    scene::render_busy_image().save(&input).unwrap();
    let mut command = create_ffmpeg_command();
    command.args(["-r", "10", "-i"]).arg(input).args(options.split_whitespace());
    run_expecting_success(
        command.args(["-vf", "format=yuv420p,loop=-1:1", "-threads", "1"]).arg(&output),
    );
    std::fs::read(output).unwrap()
}

pub static JPEG: LazyLock<Vec<u8>> =
    LazyLock::new(|| encode_scene("-frames:v 1 -q:v 3 -strict -1 -f mjpeg"));

/// A group of pictures, as the NAL units of each frame.
pub type Frames = Vec<Vec<Vec<u8>>>;

pub static H264: LazyLock<Frames> = LazyLock::new(|| {
    let options = "-frames:v 10 -preset ultrafast -tune zerolatency -x264-params aud=1 -f h264";
    split_frames(&encode_scene(options), 0x09)
});

pub static H265: LazyLock<Frames> = LazyLock::new(|| {
    let options =
        "-frames:v 10 -preset ultrafast -tune zerolatency -x265-params aud=1:log-level=0 -f hevc";
    split_frames(&encode_scene(options), 0x46)
});

/// A moving 320x180 pattern with B-frames, and one keyframe.
pub struct Clip {
    pub frames: Frames,
    /// For each of `frames`, its index in display order.
    pub display_indices: Vec<u32>,
    /// Of the decoded frames, in display order.
    pub checksums: Vec<String>,
}

impl Clip {
    pub const FRAME_COUNT: u32 = 30;

    pub fn encode(is_h265: bool) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (path, count) = (file.path().display(), Self::FRAME_COUNT);
        let (options, delimiter) = match is_h265 {
            true => ("-x265-params aud=1:log-level=0:b-adapt=0:bframes=3 -f hevc", 0x46),
            false => ("-x264-params aud=1:b-adapt=0:bframes=3 -f h264", 0x09),
        };
        let input = "-f lavfi -i testsrc2=size=320x180:rate=10";
        run_shell(&format!(
            "ffmpeg -v error -y {input} -frames:v {count} -preset superfast {options} {path}"
        ));
        let json =
            run_shell(&format!("ffprobe -v error -show_entries frame=pkt_pos -of json {path}"));
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        let get_offset = |index: &u32| {
            json["frames"][*index as usize]["pkt_pos"].as_str().unwrap().parse::<u64>().unwrap()
        };
        let mut display_indices = Vec::from_iter(0..count);
        display_indices.sort_by_key(get_offset);
        assert!(!display_indices.is_sorted());
        let checksums = decode_frames(create_ffmpeg_command().arg("-i").arg(file.path()))
            .into_iter()
            .map(|it| it.1)
            .collect();
        Self {
            frames: split_frames(&std::fs::read(&file).unwrap(), delimiter),
            display_indices,
            checksums,
        }
    }
}

/// Returns the time in 1/90000 s and the checksum of each frame that `ffmpeg` decodes.
pub fn decode_frames(ffmpeg: &mut Command) -> Vec<(i64, String)> {
    let options = "-fps_mode passthrough -enc_time_base 1:90000 -f framemd5 -".split(' ');
    let text = run_expecting_success(ffmpeg.args(options));
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    let rows = rows.map(|row| Vec::from_iter(row.split(',').map(str::trim)));
    rows.map(|fields| (fields[2].parse().unwrap(), fields[5].to_owned())).collect()
}

/// Splits an Annex B stream at its access unit delimiters, whose first byte is `delimiter`.
fn split_frames(stream: &[u8], delimiter: u8) -> Frames {
    let starts = (0..stream.len()).filter(|&index| stream[index..].starts_with(&[0, 0, 1]));
    let starts: Vec<_> = starts.chain([stream.len()]).collect();
    let mut frames = Frames::new();
    for &[start, end] in starts.array_windows() {
        let unit = &stream[start + 3..end];
        match frames.last_mut() {
            Some(frame) if unit[0] != delimiter => {
                frame.push(unit.strip_suffix(&[0]).unwrap_or(unit).to_vec())
            }
            _ => frames.push(Vec::new()),
        }
    }
    frames
}

/// The RTP payloads of a NAL unit, fragmented by RFC 6184 or RFC 7798.
pub fn packetize_unit(unit: &[u8], is_h265: bool) -> Vec<Vec<u8>> {
    const MAX_PAYLOAD_SIZE: usize = 1200;
    if unit.len() <= MAX_PAYLOAD_SIZE {
        return vec![unit.to_vec()];
    }
    let (header, unit_type) = match is_h265 {
        true => (vec![49 << 1, unit[1]], unit[0] >> 1),
        false => (vec![unit[0] & 0xE0 | 28], unit[0] & 0x1F),
    };
    let fragments = unit[header.len()..].chunks(MAX_PAYLOAD_SIZE / 2);
    let last_index = fragments.len() - 1;
    let create_payload = |(index, fragment)| {
        let flags = u8::from(index == 0) << 7 | u8::from(index == last_index) << 6;
        [&header[..], &[flags | unit_type], fragment].concat()
    };
    fragments.enumerate().map(create_payload).collect()
}
