//! USB cameras and capture cards.

mod controls;
mod modes;
mod node;
mod stream;

use std::path::{Path, PathBuf};
use std::time::Duration;

use node::{Node, NodeKind};
use stream::V4l2Camera;
use v4l::video::Capture;
use v4l::video::capture::Parameters;
use v4l::{FourCC, Fraction};

use super::display_geometry::AspectCorrector;
use super::{CameraInfo, CaptureOptions, Resolution, SourceError, SourceSpec};

/// Identifies a camera that reconnects under another device number.
#[derive(Debug)]
pub(super) struct DeviceIdentity {
    card: String,
    bus: String,
    /// The card names and buses of the other connected cameras, which may be the same model.
    others: Vec<(String, String)>,
}

impl DeviceIdentity {
    fn from_node(node: &Node) -> Self {
        let others = list_capture_nodes().map(|other| (other.card, other.bus));
        let others = others.filter(|(card, bus)| (card, bus) != (&node.card, &node.bus)).collect();
        Self { card: node.card.clone(), bus: node.bus.clone(), others }
    }

    /// Finds the same model on the same port, else on another port, else a new camera at `path`.
    fn find_node(&self, path: &Path) -> Result<Node, SourceError> {
        let is_other = |node: &Node| self.others.contains(&(node.card.clone(), node.bus.clone()));
        list_capture_nodes()
            .filter(|node| !is_other(node) && (node.card == self.card || node.path == path))
            .min_by_key(|node| (node.card != self.card, node.bus != self.bus, node.path != path))
            .ok_or_else(|| SourceError::CameraMissing(path.display().to_string()))
    }
}

fn list_capture_nodes() -> impl Iterator<Item = Node> {
    Node::open_all().flatten().filter(|node| node.kind == NodeKind::Capture)
}

/// Starts the camera at `path`, or the one that an earlier call stored in `known_identity`.
pub(super) fn open_camera(
    path: &Path,
    options: &CaptureOptions,
    known_identity: &mut Option<DeviceIdentity>,
) -> Result<V4l2Camera, SourceError> {
    let node = match known_identity {
        // udev keeps links up to date by itself.
        Some(identity) if !path.is_symlink() => identity.find_node(path)?,
        _ => Node::open(path)?,
    };
    let camera = start_camera(&node, options)?;
    known_identity.get_or_insert_with(|| DeviceIdentity::from_node(&node));
    Ok(camera)
}

fn start_camera(node: &Node, options: &CaptureOptions) -> Result<V4l2Camera, SourceError> {
    let name = node.path.display().to_string();
    let create_error =
        |reason: &str| SourceError::NotACamera { name: name.clone(), reason: reason.into() };
    match node.kind {
        NodeKind::Capture => {}
        NodeKind::RawSensor => return Err(SourceError::RawSensor(name)),
        NodeKind::Other => return Err(create_error("it is a metadata, codec or ISP node")),
    }
    let create_format_error = || create_error("it offers no YUV, RGB, gray or MJPEG format");
    let offered = modes::list_modes(node, options);
    let (mode, rate) = modes::select_mode(&offered, options).ok_or_else(create_format_error)?;
    // Before the format is read back, since a control can change it.
    for control in &options.controls {
        controls::set_control(node, control)?;
    }
    let format = node.set_format(modes::to_fourcc(&mode.format), mode.resolution);
    let format = format.map_err(|cause| node.create_error(&cause))?;
    let fourcc = FourCC::from(format.pixelformat);
    let encoding = modes::find_encoding(fourcc).ok_or_else(create_format_error)?;
    let size = Resolution { width: format.width, height: format.height };
    size.check_limit(&name)?;

    // A driver with a fixed rate may reject the request.
    let requested = Parameters::new(Fraction::new(1000, (rate * 1000.0).round() as u32));
    let granted = node.device.set_params(&requested).or_else(|_| node.device.params());
    let rate =
        granted.ok().and_then(|granted| modes::to_frame_rate(granted.interval)).unwrap_or(rate);
    let corrector = AspectCorrector::new(&name, size, node.query_pixel_aspect_ratio(&format))?;
    let interval = Duration::from_secs_f64(1.0 / rate);
    let camera = V4l2Camera::start(node, format, encoding, interval, corrector);
    let camera = camera.map_err(|cause| node.create_error(&cause))?;
    tracing::info!("{name}: {}, {size} {fourcc} at {rate:.0} fps", node.card);
    Ok(camera)
}

/// Lists the cameras, and an error for each node whose permissions deny access.
pub(super) fn list_cameras() -> impl Iterator<Item = Result<CameraInfo, SourceError>> {
    Node::open_all().filter_map(|node| match node {
        Ok(node) if node.kind == NodeKind::Capture => {
            let modes = modes::list_modes(&node, &CaptureOptions::default());
            let source = SourceSpec::V4l2(find_persistent_path(node.path));
            (!modes.is_empty()).then_some(Ok(CameraInfo { source, name: node.card, modes }))
        }
        Err(error @ SourceError::CameraForbidden(_)) => Some(Err(error)),
        _ => None,
    })
}

/// Returns udev's persistent link to `path`, or `path` if there is none.
fn find_persistent_path(path: PathBuf) -> PathBuf {
    let links = std::fs::read_dir("/dev/v4l/by-id").into_iter().flatten().flatten();
    let mut links = links.map(|link| link.path());
    links.find(|link| link.canonicalize().is_ok_and(|target| target == path)).unwrap_or(path)
}

/// Whether any node belongs to a sensor that requires libcamera.
pub(super) fn has_raw_sensor() -> bool {
    Node::open_all().flatten().any(|node| node.kind == NodeKind::RawSensor)
}

/// Returns the first permission error of a node. libcamera skips such nodes silently.
pub(super) fn find_permission_error() -> Option<SourceError> {
    Node::open_all()
        .filter_map(Result::err)
        .find(|error| matches!(error, SourceError::CameraForbidden(_)))
}
