//! CSI cameras, through GStreamer's `libcamerasrc`.

mod controls;
mod log;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use gstreamer as gst;
use gstreamer::prelude::*;
use gstreamer_video::{VideoCapsBuilder, VideoFormat};

use super::appsink_source::AppSinkSource;
use super::error_mapping::SourceKind;
use super::sample::FORMATS;
use super::sensors::FullFovMode;
use crate::codec::gst_pipeline::create_element;
use crate::frame::{Frame, Resizer};
use crate::source::{
    CameraInfo, CaptureMode, CaptureOptions, Control, Resolution, Source, SourceError, SourceSpec,
    map_frames, v4l2,
};
use crate::thread::Shutdown;

/// The Pi's exposure and white balance converge in 6 frames, after up to 2 that it does not trust.
/// libcamera marks these frames, but `libcamerasrc` delivers them like any others.
const STARTUP_FRAME_COUNT: usize = 8;
/// Bounds the wait for those frames at a low rate.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(8);

impl CaptureOptions {
    /// Sets the environment variables that libcamera reads: where its errors go, so that they become
    /// part of a [`SourceError`], and the `tuning_file` of a Pi's camera.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn configure_libcamera(tuning_file: Option<&Path>) -> io::Result<()> {
        // SAFETY: the caller guarantees that nothing is reading the environment.
        unsafe {
            if let Some(path) = tuning_file {
                std::env::set_var("LIBCAMERA_RPI_TUNING_FILE", path);
            }
            log::redirect_to_pipe()
        }
    }
}

struct Sensor {
    id: String,
    caps: gst::Caps,
}

impl Sensor {
    /// Selects the preferred format, since the plugin's default may be gray or raw Bayer.
    fn select_format(&self) -> Option<VideoFormat> {
        let is_offered =
            |format| self.caps.can_intersect(&VideoCapsBuilder::new().format(format).build());
        FORMATS.iter().map(|&(format, _)| format).find(|&format| is_offered(format))
    }

    fn list_modes(&self) -> Vec<CaptureMode> {
        let Some(format) = self.select_format() else { return Vec::new() };
        let mode = |structure: &gst::StructureRef| {
            let side = |name| structure.get::<i32>(name).ok().map(|side| side as u32);
            let resolution = Resolution { width: side("width")?, height: side("height")? };
            Some(CaptureMode { format: format.to_string(), resolution, rates: Vec::new() })
        };
        let offered = self.caps.intersect(&VideoCapsBuilder::new().format(format).build());
        offered.iter().filter_map(mode).collect()
    }
}

fn create_libcamerasrc() -> Result<gst::Element, SourceError> {
    Ok(create_element("libcamerasrc", "gstreamer1.0-libcamera")?)
}

/// In the order of Raspberry Pi's own tools.
fn list_sensors() -> Result<Vec<Sensor>, SourceError> {
    log::start_capture();
    create_libcamerasrc()?;
    let provider = gst::DeviceProviderFactory::by_name("libcameraprovider");
    let devices = provider.into_iter().flat_map(|provider| provider.devices());
    let to_sensor =
        |it: gst::Device| Some(Sensor { id: it.display_name().into(), caps: it.caps()? });
    let mut sensors: Vec<_> = devices.filter_map(to_sensor).filter(|it| !is_usb(&it.id)).collect();
    sensors.sort_by(|a, b| b.id.cmp(&a.id));
    Ok(sensors)
}

/// libcamera ends a USB camera's id with its vendor and product, as in `-046d:0825`.
fn is_usb(id: &str) -> bool {
    let is_code = |code: &str| code.len() == 4 && code.bytes().all(|b| b.is_ascii_hexdigit());
    let codes = id.rsplit('-').next().and_then(|end| end.split_once(':'));
    codes.is_some_and(|(vendor, product)| is_code(vendor) && is_code(product))
}

pub(in crate::source) fn list_libcamera() -> Result<Vec<CameraInfo>, SourceError> {
    let camera = |(index, sensor): (usize, Sensor)| CameraInfo {
        source: SourceSpec::Libcamera(Some(index.to_string())),
        modes: sensor.list_modes(),
        name: sensor.id,
    };
    let sensors = list_sensors()?;
    if sensors.is_empty()
        && let error @ SourceError::CameraFailed { .. } =
            log::attach_logged_errors(SourceError::NoCamera)
    {
        return Err(error);
    }
    Ok(sensors.into_iter().enumerate().map(camera).collect())
}

/// `selector` is an index into the camera list, or a substring of an id.
pub(in crate::source) fn open_libcamera(
    selector: Option<&str>,
    options: &CaptureOptions,
    shutdown: &Shutdown,
) -> Result<Box<dyn Source>, SourceError> {
    let name = SourceSpec::Libcamera(selector.map(str::to_owned)).to_string();
    let selector = selector.unwrap_or("0").to_lowercase();
    let mut sensors = list_sensors()?.into_iter();
    let sensor = match selector.parse() {
        Ok(index) => sensors.nth(index),
        Err(_) => sensors.find(|sensor| sensor.id.to_lowercase().contains(&selector)),
    };
    let create_missing_error =
        || v4l2::find_permission_error().unwrap_or(SourceError::CameraMissing(name.clone()));
    let sensor = sensor.ok_or_else(create_missing_error).map_err(log::attach_logged_errors)?;
    let reason = "it offers no YUV or RGB format".to_owned();
    let format =
        sensor.select_format().ok_or(SourceError::NotACamera { name: name.clone(), reason })?;

    let source = create_libcamerasrc()?;
    source.set_property("camera-name", &sensor.id);
    controls::enable_continuous_focus(&source, &sensor.id);
    controls::set_controls(&source, &name, &options.controls)?;
    let (request, scaled) = configure_full_fov(&source, &sensor.id, options);
    answer_caps_query(&source, create_request_caps(format, request, options.fps));
    let mut sink_source =
        AppSinkSource::new(name.clone(), SourceKind::Libcamera, &source, options)?;
    sink_source.start(shutdown).map_err(log::attach_logged_errors)?;
    sink_source.enable_live_mode();
    let mut camera = Box::new(move |frame: &mut Frame, shutdown: &Shutdown| {
        sink_source.read(frame, shutdown).map_err(log::attach_logged_errors)
    });
    let (mut frame, start) = (Frame::default(), Instant::now());
    for _ in (0..STARTUP_FRAME_COUNT).take_while(|_| start.elapsed() < STARTUP_TIMEOUT) {
        if !camera.read(&mut frame, shutdown)? {
            return Err(SourceError::Interrupted);
        }
    }
    tracing::info!("{name}: {}, {format}", sensor.id);
    let Some(Resolution { width, height }) = scaled else { return Ok(camera) };
    let (mut resizer, size) = (Resizer::default(), (width as usize, height as usize));
    Ok(map_frames(camera, move |from, to| resizer.resize_into(from, size, to)))
}

/// Returns the capture size to request, and the size to scale it to, if any.
fn configure_full_fov(
    source: &gst::Element,
    id: &str,
    options: &CaptureOptions,
) -> (Resolution, Option<Resolution>) {
    let Some(mode) = FullFovMode::find_by_camera_id(id) else { return (options.resolution, None) };
    if !mode.supports_options(options) {
        let FullFovMode { size, max_fps, .. } = mode;
        tracing::warn!("above {size} at {max_fps} fps the camera may crop its field of view");
        return (options.resolution, None);
    }
    // At another aspect ratio, libcamera would crop the field of view.
    let full_fov_size = mode.scale_to_width(options.resolution.width);
    if !source.has_property_with_type("sensor-config", gst::Structure::static_type()) {
        let size = mode.default_output_size;
        let is_small = full_fov_size.width < size.width;
        return if is_small { (size, Some(full_fov_size)) } else { (full_fov_size, None) };
    }
    if !options.controls.iter().any(|control| Control::is_same_name(&control.name, "sensor-config"))
    {
        let config = gst::Structure::builder("sensor/config")
            .field("width", mode.size.width as i32)
            .field("height", mode.size.height as i32)
            .field("depth", mode.bit_depth);
        source.set_property("sensor-config", config.build());
    }
    (full_fov_size, None)
}

fn create_request_caps(format: VideoFormat, size: Resolution, fps: f64) -> gst::Caps {
    let rate = gst::Fraction::new((fps * 1000.0).round() as i32, 1000);
    let is_yuv = gstreamer_video::VideoFormatInfo::from_format(format).is_yuv();
    VideoCapsBuilder::new()
        .format(format)
        .width(size.width as i32)
        .height(size.height as i32)
        .framerate(rate)
        .field("interlace-mode", "progressive")
        .field_if("colorimetry", "bt709", is_yuv)
        .build()
}

/// Answers the caps query of `source` with `caps` alone, but accepts any caps that it negotiates. A
/// caps filter cannot do both: an exact one rejects an adjusted size or rate, and from a wider one
/// the plugin selects the size nearest to its own default.
fn answer_caps_query(source: &gst::Element, caps: gst::Caps) {
    let pad = source.static_pad("src").expect("a source has a source pad");
    pad.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, move |_, probe| {
        match probe.query_mut().map(|query| query.view_mut()) {
            Some(gst::QueryViewMut::Caps(query)) => {
                query.set_result(&caps);
                gst::PadProbeReturn::Handled
            }
            _ => gst::PadProbeReturn::Ok,
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::gst_pipeline::BASE_PLUGINS;

    #[test]
    fn recognizes_usb_camera_ids() {
        assert!(is_usb("/base/axi/pcie@120000/rp1/usb@200000-1:1.0-046d:0825"));
        assert!(!is_usb("/base/axi/pcie@120000/rp1/i2c@88000/imx708@1a"));
    }

    #[test]
    fn known_sensor_keeps_full_fov_at_requested_width() {
        let source = create_element("videotestsrc", BASE_PLUGINS).unwrap();
        let sizes = |sensor: &str, requested: &str, fps| {
            let resolution = requested.parse().unwrap();
            let options = CaptureOptions { resolution, fps, ..Default::default() };
            let (request, scaled) =
                configure_full_fov(&source, &format!("/i2c@88000/{sensor}@1a"), &options);
            [request, scaled.unwrap_or(request)].map(|size| size.to_string())
        };
        assert_eq!(FullFovMode::find_by_camera_id("imx708").unwrap().size.to_string(), "2304x1296");
        assert_eq!(sizes("imx708", "1280x720", 30.0), ["1920x1080", "1280x720"]);
        assert_eq!(sizes("imx219", "1280x720", 30.0), ["1600x1200", "1280x960"]);
        assert_eq!(sizes("imx708", "2304x1296", 30.0), ["2304x1296"; 2]);
        assert_eq!(sizes("imx708", "1280x720", 120.0), ["1280x720"; 2]);
        assert_eq!(sizes("imx219", "1920x1080", 30.0), ["1920x1080"; 2]);
    }

    #[test]
    fn caps_query_returns_one_mode_but_others_are_accepted() {
        let [source, sink] =
            ["videotestsrc", "fakesink"].map(|name| create_element(name, BASE_PLUGINS).unwrap());
        let mode =
            |size: &str, fps| create_request_caps(VideoFormat::Nv12, size.parse().unwrap(), fps);
        answer_caps_query(&source, mode("1280x720", 30.0));
        let pipeline = gst::Pipeline::new();
        pipeline.add_many([&source, &sink]).unwrap();
        source.link(&sink).unwrap();

        let (pad, default) = (source.static_pad("src").unwrap(), mode("1920x1080", 15.0));
        assert_eq!(pad.peer_query_caps(Some(&default)), mode("1280x720", 30.0));
        assert!(pad.peer_query_accept_caps(&default));
    }
}
