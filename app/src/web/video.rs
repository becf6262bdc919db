//! `/stream.mp4`: the video that is already encoded, as fragmented MP4 for Media Source Extensions.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use crossbeam_channel::TrySendError;
use futures_util::{StreamExt, stream};
use pisight_pipeline::storage::subscribe_to_fragments;
use tokio::sync::mpsc;

use super::error::ApiError;
use super::state::SelectedCamera;

/// Half a second. A slower client skips to a later keyframe.
const QUEUE_CAPACITY: usize = 15;
/// Longer than a network camera's interval between keyframes.
const KEYFRAME_TIMEOUT: Duration = Duration::from_secs(15);

/// The stream ends when the video's format changes.
pub(super) async fn get_stream(
    SelectedCamera(_, camera): SelectedCamera,
) -> Result<Response, ApiError> {
    // A subscriber is removed only when a packet arrives, so each would leak during an outage.
    if let Some(message) = camera.outputs.video.get_error() {
        return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let (sender, mut receiver) = mpsc::channel(QUEUE_CAPACITY);
    subscribe_to_fragments(&camera.outputs.video, move |fragment| {
        sender.try_send(fragment).map_err(|_| match sender.is_closed() {
            true => TrySendError::Disconnected(()),
            false => TrySendError::Full(()),
        })
    });
    let Ok(Some(first)) = tokio::time::timeout(KEYFRAME_TIMEOUT, receiver.recv()).await else {
        let message = format!("no keyframe arrived within {KEYFRAME_TIMEOUT:?}");
        return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, message));
    };
    let content_type =
        format!("video/mp4; codecs=\"{}\"", first.codec.as_deref().unwrap_or_default());
    let fragments = stream::iter([first]).chain(stream::poll_fn(move |it| receiver.poll_recv(it)));
    let body = Body::from_stream(fragments.map(|fragment| Ok::<_, Infallible>(fragment.bytes)));
    Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
}
