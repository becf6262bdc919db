//! Dahua's DHAV container (`.dav`), for which GStreamer has no demuxer.
//!
//! A file is a sequence of packets: a 24-byte header, extension fields, one encoded frame and an
//! 8-byte trailer. All integers are little-endian.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use gstreamer as gst;
use gstreamer::Caps;
use gstreamer_app::{AppSrc, AppSrcCallbacks};

const PACKET_MAGIC: &[u8] = b"DHAV";
/// Some recorders put a header with this magic and length before the first packet.
const FILE_HEADER: (&[u8], u64) = (b"DAHUA", 1024);
const HEADER_BYTES: usize = 24;
const TRAILER_BYTES: usize = 8;
const MAX_PACKET_BYTES: usize = 32 << 20;
const KEYFRAME: u8 = 0xFD;
const DELTA_FRAME: u8 = 0xFC;
/// The extension field that holds the codec and the frame rate.
const FORMAT_FIELD: u8 = 0x81;

pub(super) struct DhavReader {
    file: BufReader<File>,
    /// The previous frame's 16-bit millisecond counter, and its position in the video.
    previous: Option<(u16, gst::ClockTime)>,
}

impl DhavReader {
    /// Returns `None` for a file in any other container.
    pub fn open(path: &Path) -> Option<Self> {
        // Reading from a pipe would consume the decoder's input.
        let mut file = path.is_file().then(|| File::open(path).ok())??;
        let mut magic = [0; 5];
        file.read_exact(&mut magic).ok()?;
        let offset = match FILE_HEADER {
            (header_magic, length) if magic == header_magic => length,
            _ => magic.starts_with(PACKET_MAGIC).then_some(0)?,
        };
        file.seek(SeekFrom::Start(offset)).ok()?;
        Some(Self { file: BufReader::new(file), previous: None })
    }

    /// Pushes each video frame to `source` on demand. A truncated last packet ends the stream.
    pub fn feed_source(mut self, source: &AppSrc) {
        source.set_format(gst::Format::Time);
        let push_frame = move |source: &AppSrc, _| match self.read_frame(source) {
            Ok(buffer) => _ = source.push_buffer(buffer),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => _ = source.end_of_stream(),
            Err(error) => gst::element_error!(source, gst::StreamError::Demux, ("{error}")),
        };
        source.set_callbacks(AppSrcCallbacks::builder().need_data(push_frame).build());
    }

    /// Skips audio and metadata packets, and sets the caps of `source` from the video's.
    fn read_frame(&mut self, source: &AppSrc) -> io::Result<gst::Buffer> {
        loop {
            let mut header = [0; HEADER_BYTES];
            self.file.read_exact(&mut header)?;
            let length = u32::from_le_bytes([header[12], header[13], header[14], header[15]]);
            let (length, extension_length) = (length as usize, usize::from(header[22]));
            let valid_lengths = HEADER_BYTES + extension_length + TRAILER_BYTES..MAX_PACKET_BYTES;
            if !header.starts_with(PACKET_MAGIC) || !valid_lengths.contains(&length) {
                // Recorders pad between packets, so search from the next byte.
                self.file.seek_relative(1 - HEADER_BYTES as i64)?;
                continue;
            }
            let mut body = vec![0; length - HEADER_BYTES];
            self.file.read_exact(&mut body)?;
            if !matches!(header[4], KEYFRAME | DELTA_FRAME) {
                continue;
            }
            let (extension, rest) = body.split_at(extension_length);
            if let Some(caps) = parse_caps(extension) {
                source.set_caps(Some(&caps));
            }
            let counter = u16::from_le_bytes([header[20], header[21]]);
            let position = self.previous.map_or(gst::ClockTime::ZERO, |(previous, position)| {
                position + gst::ClockTime::from_mseconds(counter.wrapping_sub(previous).into())
            });
            self.previous = Some((counter, position));
            let mut buffer = gst::Buffer::from_slice(rest[..rest.len() - TRAILER_BYTES].to_vec());
            buffer.make_mut().set_pts(position);
            return Ok(buffer);
        }
    }
}

fn parse_caps(extension: &[u8]) -> Option<Caps> {
    let mut fields = extension.as_chunks().0.iter();
    let &[_, _, codec, rate] = fields.find(|field| field[0] == FORMAT_FIELD)?;
    let caps = match codec {
        0x01 => Caps::builder("video/mpeg").field("mpegversion", 4).field("systemstream", false),
        0x03 => Caps::builder("image/jpeg"),
        0x02 | 0x04 | 0x08 => Caps::builder("video/x-h264").field("stream-format", "byte-stream"),
        0x0C => Caps::builder("video/x-h265").field("stream-format", "byte-stream"),
        _ => return None,
    };
    Some(caps.field("framerate", gst::Fraction::new(rate.into(), 1)).build())
}
