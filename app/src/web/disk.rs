//! Runs the requests that access the recording directory, under a timeout.
//!
//! They alone use the server runtime's blocking threads, so a stalled disk delays no other route.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use pisight_pipeline::storage::{RecordingReader, StorageError};
use tokio::sync::Semaphore;
use tower_http::services::ServeFile;
use tower_http::timeout::TimeoutBody;

use super::error::ApiError;

pub(super) const DISK_THREAD_COUNT: usize = 4;
/// Below the timeout of the page's requests, so that the page shows the cause.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
/// For each read of a file that is being sent. Longer, since it aborts the response.
const READ_TIMEOUT: Duration = Duration::from_secs(15);

/// The only access of a handler to the recording directory.
#[derive(Clone)]
pub(super) struct StorageAccess {
    /// `None` without `--record`.
    pub directory: Option<PathBuf>,
    pub disk: DiskPool,
}

/// Clones share the threads.
#[derive(Clone)]
pub(super) struct DiskPool(Arc<Semaphore>);

impl StorageAccess {
    pub fn new(directory: Option<PathBuf>) -> Self {
        Self { directory, disk: DiskPool(Arc::new(Semaphore::new(DISK_THREAD_COUNT))) }
    }

    pub async fn run_query<T: Send + 'static>(
        &self,
        query: impl FnOnce(RecordingReader) -> Result<T, StorageError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let Some(directory) = self.directory.clone() else {
            let message = "nothing is recorded; start pisight with --record DIR";
            return Err(ApiError(StatusCode::NOT_FOUND, message.into()));
        };
        self.disk.run_task(move || Ok(query(RecordingReader::open(directory)?)?)).await
    }
}

impl DiskPool {
    /// Runs `task` on a thread. A task that times out before it starts is never run; one that has
    /// started cannot be canceled, and occupies its thread until the disk responds.
    pub async fn run_task<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let deadline = Instant::now() + DISK_TIMEOUT;
        apply_timeout(async {
            let permit = Arc::clone(&self.0).acquire_owned().await?;
            let join_handle = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                if Instant::now() < deadline { task() } else { Err(create_timeout_error()) }
            });
            join_handle.await?
        })
        .await
    }
}

/// Supports ranges, which a browser needs to seek.
pub(super) async fn serve_file(path: PathBuf, request: Request) -> Result<Response, ApiError> {
    let response = apply_timeout(async { Ok(ServeFile::new(path).try_call(request).await?) });
    Ok(response.await?.map(|body| Body::new(TimeoutBody::new(READ_TIMEOUT, body))))
}

async fn apply_timeout<T>(task: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(DISK_TIMEOUT, task).await.map_err(|_| create_timeout_error())?
}

fn create_timeout_error() -> ApiError {
    let message = format!("the recording disk did not respond within {DISK_TIMEOUT:?}");
    ApiError(StatusCode::SERVICE_UNAVAILABLE, message)
}
