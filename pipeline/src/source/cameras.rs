//! Enumerates local cameras.

use super::{Resolution, SourceError, SourceSpec, gst, v4l2};

/// A usable camera.
#[derive(Clone, Debug)]
pub struct CameraInfo {
    /// The source that selects it.
    pub source: SourceSpec,
    /// The name that it reports.
    pub name: String,
    /// Its modes with a supported pixel format.
    pub modes: Vec<CaptureMode>,
}

/// A pixel format at one size.
#[derive(Clone, Debug, PartialEq)]
pub struct CaptureMode {
    /// Such as `YUYV` or `MJPG`.
    pub format: String,
    /// For a camera with a range of sizes, one of them.
    pub resolution: Resolution,
    /// Frames per second, if the camera reports them.
    pub rates: Vec<f64>,
}

/// Lists USB cameras by device number, then CSI cameras. An error represents a device that cannot
/// be queried.
pub fn list_cameras() -> Vec<Result<CameraInfo, SourceError>> {
    enumerate_cameras().collect()
}

/// Returns the first of [`list_cameras`], or else the first error.
pub fn find_first_camera() -> Result<SourceSpec, SourceError> {
    let mut first_error = None;
    for camera in enumerate_cameras() {
        match camera {
            Ok(camera) => return Ok(camera.source),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(SourceError::NoCamera))
}

/// Lazy, since libcamera is slow to start and a USB camera does not need it.
fn enumerate_cameras() -> impl Iterator<Item = Result<CameraInfo, SourceError>> {
    let list_csi_cameras = || match v4l2::has_raw_sensor().then(gst::list_libcamera) {
        Some(Ok(cameras)) => cameras.into_iter().map(Ok).collect(),
        Some(Err(error)) => vec![Err(error)],
        None => Vec::new(),
    };
    v4l2::list_cameras().chain(std::iter::once_with(list_csi_cameras).flatten())
}
