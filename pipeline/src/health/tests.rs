use std::time::Duration;

use super::*;
use crate::event::Message;
use crate::frame::Colorimetry;

/// Maps a pixel's position, from 0 to 1, to its luma.
type Scene = fn(f32, f32) -> f32;

const YARD: Scene = |x, y| if (x * 7.0) as u32 % 2 == (y * 4.0) as u32 % 2 { 60.0 } else { 180.0 };
const BLACK: Scene = |_, _| 16.0;

fn create_frame(scene: Scene, noise: f32, seconds: u64) -> Frame {
    let (mut frame, mut random) =
        (Frame::new(320, 180, Colorimetry::default()), fastrand::Rng::with_seed(seconds));
    let [mut luma, ..] = frame.planes_mut();
    for (y, x) in (0..180).flat_map(|y| (0..320).map(move |x| (y, x))) {
        let value = scene(x as f32 / 320.0, y as f32 / 180.0) + noise * (2.0 * random.f32() - 1.0);
        luma.row_mut(y)[x] = value.round() as u8;
    }
    frame.metadata.time = MonotonicTime(Duration::from_secs(seconds));
    frame
}

/// Calls `update` for each second, and returns the check and `healthy` of each message.
fn collect_changes(
    seconds: u64,
    mut update: impl FnMut(&mut HealthMonitor, u64),
) -> Vec<(HealthCheck, bool)> {
    let bus = EventBus::default();
    let messages = bus.subscribe_to_messages(1);
    let mut monitor = HealthMonitor::new("drive", &bus, Stats::default());
    (0..seconds).for_each(|second| update(&mut monitor, second));
    let get_change = |message: std::sync::Arc<Message>| match &*message {
        Message::Health(health) => (health.check, health.healthy),
        other => panic!("{other:?}"),
    };
    messages.try_iter().map(get_change).collect()
}

#[test]
fn covered_image_fails_and_recovers() {
    let covers: [(&str, Scene, f32); _] = [
        ("black", BLACK, 0.0),
        ("black at a high gain", |_, _| 30.0, 14.0),
        ("translucent tape", |x, y| 150.0 - 200.0 * ((x - 0.5).powi(2) + (y - 0.4).powi(2)), 3.0),
        ("black with a clock", |x, y| if y < 0.1 && x < 0.3 { 235.0 } else { 16.0 }, 0.0),
    ];
    for (name, cover, noise) in covers {
        let changes = collect_changes(25, |monitor, second| {
            let (scene, noise) =
                if (2..13).contains(&second) { (cover, noise) } else { (YARD, 2.0) };
            monitor.check_frame(&create_frame(scene, noise, second), SENSOR_FREEZE_TIMEOUT);
        });
        assert_eq!(changes, [false, true].map(|it| (HealthCheck::Covered, it)), "{name}");
    }
}

#[test]
fn dark_and_still_scenes_with_noise_are_healthy() {
    let scenes: [(&str, Scene, f32); _] = [
        ("still", YARD, 0.6),
        ("night", |x, y| 16.0 + YARD(x, y) / 20.0, 6.0),
        ("one lamp", |x, y| if (x - 0.3).hypot(y - 0.4) < 0.03 { 200.0 } else { 18.0 }, 3.0),
    ];
    for (name, scene, noise) in scenes {
        let changes = collect_changes(30, |monitor, second| {
            monitor.check_frame(&create_frame(scene, noise, second), SENSOR_FREEZE_TIMEOUT);
            assert_eq!(monitor.stats.take_snapshot().image_fault, None, "{name}");
        });
        assert_eq!(changes, [], "{name}");
    }
}

#[test]
fn repeated_image_is_frozen_after_the_timeout_of_its_source() {
    for (source, expected) in [
        ("clip.mp4", &[false, true][..]),
        ("rtsp://127.0.0.1/main", &[]),
        ("photo.jpg", &[]),
        ("test", &[]),
    ] {
        let timeout = get_freeze_timeout(&SourceSpec::parse(source.as_ref()).unwrap());
        let changes = collect_changes(30, |monitor, second| {
            let noise = if second < 20 { 0.0 } else { 2.0 };
            monitor.check_frame(&create_frame(YARD, noise, second), timeout);
        });
        assert_eq!(changes, Vec::from_iter(expected.iter().map(|&it| (HealthCheck::Frozen, it))));
    }
}

#[test]
fn flapping_signal_sends_few_messages_and_a_brief_loss_none() {
    let mut frame = create_frame(YARD, 0.0, 0);
    // The seconds without a signal and with one, during the first hour, and the message count.
    for (down, up, expected_count) in [(2, 600, 0), (2, 2, 2), (10, 10, 4), (60, 60, 6)] {
        let changes = collect_changes(5000, |monitor, second| {
            frame.metadata.time = MonotonicTime(Duration::from_secs(second));
            match second < 3600 && second % (down + up) < down {
                true => monitor.record_signal_loss(frame.metadata.time, "unplugged"),
                false => monitor.check_frame(&frame, Duration::MAX),
            }
        });
        let expected = [false, true].map(|it| (HealthCheck::Signal, it)).repeat(expected_count / 2);
        assert_eq!(changes, expected, "{down} s down, {up} s up");
    }
}
