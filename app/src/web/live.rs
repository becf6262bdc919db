//! The current frame, as one JPEG or as an MJPEG stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use pisight_pipeline::codec::{CodecError, encode_jpeg};
use pisight_pipeline::frame::{Frame, shrink_frame};
use pisight_pipeline::output::FrameBroadcast;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::MissedTickBehavior;

use super::error::ApiError;
use super::state::{AppState, SelectedCamera};

const SNAPSHOT_QUALITY: u8 = 88;
// The stream is a fallback; `/stream.mp4` and RTSP have the full resolution and frame rate.
const STREAM_QUALITY: u8 = 70;
const MAX_STREAM_SIZE: (usize, usize) = (1280, 1280);
const MIN_FRAME_INTERVAL: Duration = Duration::from_micros(1_000_000 / 15);
/// Frames arrive even with no signal, so this expires only while a source is starting.
const FRAME_TIMEOUT: Duration = Duration::from_secs(5);

/// The encoders of one camera.
pub(super) struct CameraEncoders {
    snapshot: SharedEncoder,
    mjpeg: SharedEncoder,
}

/// Encodes each frame once for all clients, and none while there is no client. It waits for frames
/// without a thread, so neither a slow camera nor many clients occupy the worker pool.
#[derive(Clone, Default)]
struct SharedEncoder {
    output: watch::Sender<Bytes>,
    client_connected: Arc<Notify>,
}

type EncodeFunction = fn(&Frame) -> Result<Vec<u8>, CodecError>;

/// Returns the encoders in the order of the cameras.
pub(super) fn start_encoders(state: &AppState, worker_pool: &Handle) -> Arc<[CameraEncoders]> {
    let encoders = state.cameras.iter().map(|camera| {
        let start_encoder = |encode| {
            let (encoder, frames) = (SharedEncoder::default(), camera.outputs.frames.clone());
            tokio::spawn(encoder.clone().encode_frames(frames, encode, worker_pool.clone()));
            encoder
        };
        CameraEncoders {
            snapshot: start_encoder(|frame| encode_jpeg(frame, SNAPSHOT_QUALITY)),
            mjpeg: start_encoder(encode_mjpeg_part),
        }
    });
    encoders.collect()
}

pub(super) async fn get_snapshot(
    SelectedCamera(index, _): SelectedCamera,
    Extension(encoders): Extension<Arc<[CameraEncoders]>>,
) -> Result<Response, ApiError> {
    let mut jpegs = encoders[index].snapshot.subscribe();
    tokio::time::timeout(FRAME_TIMEOUT, jpegs.changed()).await.map_err(|_| {
        let message = format!("no frame arrived within {FRAME_TIMEOUT:?}");
        ApiError(StatusCode::SERVICE_UNAVAILABLE, message)
    })??;
    let jpeg = jpegs.borrow().clone();
    Ok(([(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response())
}

/// A slow client skips to the latest frame whenever its socket is writable.
pub(super) async fn get_mjpeg_stream(
    SelectedCamera(index, _): SelectedCamera,
    Extension(encoders): Extension<Arc<[CameraEncoders]>>,
    headers: HeaderMap,
) -> Response {
    let parts =
        futures_util::stream::unfold(encoders[index].mjpeg.subscribe(), async |mut parts| {
            parts.changed().await.ok()?;
            let part = parts.borrow_and_update().clone();
            Some((Ok::<_, Infallible>(part), parts))
        });
    // The page splits the parts itself, which a browser might do first for a multipart type.
    let content_type = match headers.get(header::ACCEPT) {
        Some(accept) if accept == "application/octet-stream" => "application/octet-stream",
        _ => "multipart/x-mixed-replace; boundary=picture",
    };
    ([(header::CONTENT_TYPE, content_type)], Body::from_stream(parts)).into_response()
}

impl SharedEncoder {
    fn subscribe(&self) -> watch::Receiver<Bytes> {
        self.client_connected.notify_one();
        self.output.subscribe()
    }

    async fn encode_frames(self, broadcast: FrameBroadcast, encode: EncodeFunction, pool: Handle) {
        loop {
            self.client_connected.notified().await;
            let (sender, mut frames) = watch::channel(None);
            broadcast.subscribe_with(move |frame| sender.send(Some(frame.clone())).is_ok());
            let mut interval = tokio::time::interval(MIN_FRAME_INTERVAL);
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while !self.output.is_closed() {
                interval.tick().await;
                let Ok(()) = frames.changed().await else { return };
                let frame = frames.borrow_and_update().clone().expect("a frame was sent");
                match pool.spawn_blocking(move || encode(&frame)).await {
                    Ok(Ok(bytes)) => drop(self.output.send_replace(bytes.into())),
                    result => tracing::debug!("cannot encode a JPEG: {result:?}"),
                }
                // Lets the snapshot requests finish, so that no further frame is encoded for them.
                tokio::task::yield_now().await;
            }
        }
    }
}

fn encode_mjpeg_part(frame: &Frame) -> Result<Vec<u8>, CodecError> {
    let shrunk_frame = shrink_frame(frame, MAX_STREAM_SIZE);
    let jpeg = encode_jpeg(shrunk_frame.as_ref().unwrap_or(frame), STREAM_QUALITY)?;
    let length = jpeg.len();
    let part_header =
        format!("--picture\r\nContent-Type: image/jpeg\r\nContent-Length: {length}\r\n\r\n");
    Ok([part_header.as_bytes(), &jpeg, b"\r\n"].concat())
}
