//! Watches the running cameras, and reports their state to the terminal and to systemd.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use pisight_pipeline::camera::CameraHandle;
use pisight_pipeline::metrics::{Stats, StatsSnapshot};
use pisight_pipeline::output::Outputs;
use tracing::Span;

use crate::error::format_error;
use crate::system::systemd::Notifier;
use crate::system::{logging, signals};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// With several cameras, a stage that is busy with one item for this long is logged.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct RunningCamera {
    pub name: String,
    /// Prefixes its log lines with its name, if it is a section's.
    pub span: Span,
    pub stats: Stats,
    pub handle: CameraHandle<Outputs>,
}

/// Runs until every camera has stopped or `duration` has elapsed. The error of one of several
/// cameras is logged when it occurs, and the others continue.
pub fn supervise_cameras(mut cameras: Vec<RunningCamera>, duration: Duration) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
    let status_line = logging::add_progress_bar(ProgressBar::no_length().with_style(style));
    let (notifier, start, has_several) = (Notifier::new(), Instant::now(), cameras.len() > 1);
    let (mut failed_names, mut stalled_names) = (Vec::new(), Vec::new());
    let mut finish_one_of_several = |camera: RunningCamera| {
        let (name, span) = (camera.name.clone(), camera.span.clone());
        if let Err(error) = camera.finish() {
            span.in_scope(|| tracing::error!("{}", format_error(&error)));
            failed_names.push(name);
        }
    };
    notifier.notify_ready();
    while let Some(first) = cameras.first() {
        let timeout = duration.saturating_sub(start.elapsed()).min(STATUS_INTERVAL);
        let has_stopped = first.handle.wait_until_stopped(timeout) && !has_several;
        if has_stopped || start.elapsed() >= duration || signals::get_shutdown().is_requested() {
            break;
        }
        let is_stopped =
            |it: &mut RunningCamera| has_several && it.handle.wait_until_stopped(Duration::ZERO);
        cameras.extract_if(.., is_stopped).for_each(&mut finish_one_of_several);
        for RunningCamera { name, span, stats, .. } in cameras.iter().filter(|_| has_several) {
            match stats.find_stalled_stage(STALL_TIMEOUT) {
                Some(_) if stalled_names.contains(name) => {}
                Some(stage) => {
                    span.in_scope(|| tracing::error!("the {stage} stage is stalled"));
                    stalled_names.push(name.clone());
                }
                None => stalled_names.retain(|other| other != name),
            }
        }
        let status = match &cameras[..] {
            [camera] if !has_several => format_status(&camera.stats.take_snapshot()),
            _ => Vec::from_iter(cameras.iter().map(format_short_status)).join(", "),
        };
        tracing::debug!("{status}");
        notifier.notify_watchdog(cameras.iter().map(|camera| &camera.stats), &status);
        status_line.set_message(status);
    }
    notifier.notify_stopping();
    status_line.finish_and_clear();
    if !has_several {
        return cameras.into_iter().try_for_each(RunningCamera::finish);
    }
    cameras.iter().for_each(|camera| camera.handle.request_stop());
    cameras.into_iter().for_each(finish_one_of_several);
    ensure!(failed_names.is_empty(), "these cameras failed: {}", failed_names.join(", "));
    Ok(())
}

impl RunningCamera {
    fn finish(self) -> Result<()> {
        let result = self.handle.finish();
        let cause = result.as_ref().err().map(ToString::to_string);
        self.stats.count_signal_loss(cause.as_deref().unwrap_or("the source has ended"));
        result?;
        self.span.in_scope(|| tracing::info!("{}", format_summary(&self.stats.take_snapshot())));
        Ok(())
    }
}

fn format_short_status(RunningCamera { name, stats, .. }: &RunningCamera) -> String {
    match stats.take_snapshot() {
        StatsSnapshot { has_signal: false, .. } => format!("{name} no signal"),
        StatsSnapshot { capture_fps, .. } => format!("{name} {capture_fps:.0} fps"),
    }
}

fn format_status(snapshot: &StatsSnapshot) -> String {
    if !snapshot.has_signal {
        return "no signal".to_owned();
    }
    let StatsSnapshot { width, height, capture_fps, detect_fps, .. } = snapshot;
    let StatsSnapshot { inference, latency, dropped_count, .. } = snapshot;
    let saved_percent = snapshot.work_saved * 100.0;
    format!(
        "{width}x{height} at {capture_fps:.1} fps, detecting {detect_fps:.1} fps in \
         {inference:.1?}, {saved_percent:.0}% of the work saved, latency {latency:.0?}, \
         {dropped_count} dropped"
    )
}

fn format_summary(snapshot: &StatsSnapshot) -> String {
    let StatsSnapshot { captured_count, detected_count, dropped_count, .. } = *snapshot;
    let inference = snapshot.inference_total.div_f64(detected_count.max(1) as f64);
    let frames = format!("{captured_count} frames, {dropped_count} dropped");
    format!("{frames}, {detected_count} detected in {inference:.1?} each")
}
