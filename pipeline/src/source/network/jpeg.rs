//! Finds JPEG images in a byte stream by their markers, ignoring any framing, and queues them.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use memchr::memmem;

use crate::codec::jpeg_decoder::{END_OF_IMAGE, find_scan_offset};
use crate::time::MonotonicTime;

pub(super) const START_OF_IMAGE: &[u8] = &[0xFF, 0xD8, 0xFF];
const MAX_IMAGE_SIZE: usize = 32 << 20;
/// Holds the burst that follows a network stall.
const QUEUE_CAPACITY: usize = 64;
/// An image that has been queued for longer is skipped if there is a newer one.
pub(super) const MAX_QUEUE_DELAY: Duration = Duration::from_millis(750);

#[derive(Default)]
pub(super) struct JpegSplitter {
    buffer: Vec<u8>,
    /// The size of the prefix of `buffer` that is known to hold no end of the image.
    searched_size: usize,
}

impl JpegSplitter {
    pub fn append_data(&mut self, data: &[u8]) {
        if self.buffer.len() > MAX_IMAGE_SIZE {
            *self = Self::default();
        }
        self.buffer.extend_from_slice(data);
    }

    /// Removes the next image. One that is truncated ends where its successor starts.
    pub fn take_image(&mut self) -> Option<Vec<u8>> {
        let unmatched_size = self.buffer.len().saturating_sub(START_OF_IMAGE.len());
        self.buffer.drain(..memmem::find(&self.buffer, START_OF_IMAGE).unwrap_or(unmatched_size));
        let offset = find_scan_offset(&self.buffer)?.max(self.searched_size);
        let scan = &self.buffer[offset..];
        let end = memmem::find(scan, END_OF_IMAGE).map(|index| index + END_OF_IMAGE.len());
        let end = memmem::find(&scan[..end.unwrap_or(scan.len())], START_OF_IMAGE).or(end);
        self.searched_size = if end.is_some() { 0 } else { self.buffer.len() - 2 };
        Some(self.buffer.drain(..offset + end?).collect())
    }
}

pub(super) struct JpegImage {
    pub data: Vec<u8>,
    /// Counts from 1, and includes images that were dropped.
    pub sequence: u64,
    pub arrival: MonotonicTime,
}

pub(super) struct JpegSender {
    sender: Sender<JpegImage>,
    /// Removes the oldest image from a full queue.
    receiver: Receiver<JpegImage>,
    sequence: u64,
}

pub(super) type JpegReceiver = Receiver<JpegImage>;

pub(super) fn create_queue() -> (JpegSender, JpegReceiver) {
    let (sender, receiver) = crossbeam_channel::bounded(QUEUE_CAPACITY);
    (JpegSender { sender, receiver: receiver.clone(), sequence: 0 }, receiver)
}

impl JpegSender {
    pub fn send_image(&mut self, data: Vec<u8>) {
        if self.sender.is_full() {
            let _ = self.receiver.try_recv();
        }
        self.sequence += 1;
        let image = JpegImage { data, sequence: self.sequence, arrival: MonotonicTime::now() };
        let _ = self.sender.try_send(image);
    }
}

pub(super) fn receive_image(images: &JpegReceiver, timeout: Duration) -> Option<JpegImage> {
    let mut image = images.recv_timeout(timeout).ok()?;
    while image.arrival.elapsed() > MAX_QUEUE_DELAY
        && let Ok(newer) = images.try_recv()
    {
        image = newer;
    }
    Some(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_at_markers_for_every_read_size() {
        let with_thumbnail =
            b"\xff\xd8\xff\xe1\0\x09\xff\xd8\xff\xff\xda\xff\xd9\xff\xda12\xff\xd9";
        let truncated = b"\xff\xd8\xff\xda345";
        let plain = b"\xff\xd8\xff\xda6\xff\x007\xff\xd9";
        let stream = [&b"x\xff\xd9--a\r\n"[..], with_thumbnail, b"\r\n", truncated, plain].concat();
        for read_size in 1..=stream.len() {
            let (mut splitter, mut images) = (JpegSplitter::default(), Vec::new());
            for data in stream.chunks(read_size) {
                splitter.append_data(data);
                images.extend(std::iter::from_fn(|| splitter.take_image()));
            }
            assert_eq!(images, [&with_thumbnail[..], truncated, plain], "{read_size}");
        }
    }
}
