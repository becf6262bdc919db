//! `/api/detections`: the lines of `run --json`.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::stream;
use tokio::sync::broadcast::{self, error::RecvError};

use super::state::SelectedCamera;

/// Holds the frames that a camera emits at once. A slower client loses the oldest lines.
const QUEUE_CAPACITY: usize = 4;

pub(super) async fn get_stream(SelectedCamera(_, camera): SelectedCamera) -> impl IntoResponse {
    let (sender, receiver) = broadcast::channel(QUEUE_CAPACITY);
    camera.outputs.lines.subscribe_with(move |line| match line {
        Some(line) => sender.send(Bytes::from_owner(line.clone())).is_ok(),
        None => sender.receiver_count() > 0,
    });
    let lines = stream::unfold(receiver, async |mut receiver| {
        loop {
            match receiver.recv().await {
                Ok(line) => return Some((Ok::<_, Infallible>(line), receiver)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines))
}
