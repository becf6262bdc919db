//! Events that a request starts.

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::broadcast::OverflowPolicy;
use crate::frame::{Colorimetry, Frame};
use crate::time::MonotonicTime;
use crate::track::Tracker;

/// Runs an engine for 20 s at one frame a second, calling `request` before each. The source has a
/// signal from `first_frame` on.
fn run_engine(first_frame: u64, mut request: impl FnMut(&EventBus, u64)) -> Vec<EventMessage> {
    let (dispatcher, dispatch) =
        EventDispatcher::start(EventConfig::default(), OverflowPolicy::Block).unwrap();
    let (bus, mut tracker) = (dispatcher.bus(), Tracker::default());
    let (messages, mut engine) =
        (bus.subscribe_to_messages(100), EventEngine::new(Arc::default(), dispatch));
    for second in 0..20 {
        request(&bus, second);
        let mut frame = Frame::new(64, 48, Colorimetry::default());
        frame.metadata.time = MonotonicTime(Duration::from_secs(second));
        if second < first_frame {
            engine.update_without_frame(tracker.update_without_frame(frame.metadata.time));
        } else {
            let tracks = tracker.update_from_full_frame(&frame, &[]);
            engine.update_events(tracks, &Arc::new(frame));
        }
    }
    drop(engine);
    assert_eq!(bus.start_manual_event("late", 1.0), Err(ManualEventError::Unavailable));
    dispatcher.finish().unwrap();
    messages.iter().filter_map(|message| message.as_event().cloned()).collect()
}

#[test]
fn request_starts_an_event_and_the_same_label_extends_it() {
    let messages = run_engine(0, |bus, second| {
        let (label, seconds, expected_id) = match second {
            2 | 4 => ("doorbell", 3.5, 1),
            5 => ("gate", 60.0, 2),
            10 => ("doorbell", 1.0, 3),
            _ => return,
        };
        assert_eq!(bus.start_manual_event(label, seconds), Ok(expected_id));
    });
    let ends = messages.iter().filter(|it| it.kind == EventKind::End);
    let ends = Vec::from_iter(ends.map(|it| (it.id, it.label.as_str(), it.duration)));
    assert_eq!(ends, [(1, "doorbell", 5.5), (3, "doorbell", 1.0), (2, "gate", 14.0)]);
    assert_eq!(messages.len(), 6);
    assert!(
        messages.iter().all(|it| it.manual && it.jpeg.is_some() && it.bounds == [0, 0, 64, 48])
    );
}

#[test]
fn event_without_a_signal_gets_the_first_frame_that_arrives() {
    let messages = run_engine(5, |bus, second| {
        if second == 1 {
            bus.start_manual_event("doorbell", 10.0).unwrap();
        }
    });
    let summary = Vec::from_iter(messages.iter().map(|it| (it.duration, it.jpeg.is_some())));
    assert_eq!(summary, [(0.0, false), (10.0, true)]);
}

#[test]
fn rejects_invalid_labels_and_durations_and_too_many_events() {
    let messages = run_engine(0, |bus, second| {
        if second > 0 {
            return;
        }
        for label in ["", " ", "two\nlines", &"x".repeat(65)] {
            assert_eq!(bus.start_manual_event(label, 1.0), Err(ManualEventError::InvalidLabel));
        }
        for seconds in [0.0, -1.0, 3601.0, f64::NAN, f64::INFINITY] {
            assert_eq!(
                bus.start_manual_event("a", seconds),
                Err(ManualEventError::InvalidDuration)
            );
        }
        (0..16).for_each(|index| _ = bus.start_manual_event(&index.to_string(), 1.0).unwrap());
        assert_eq!(bus.start_manual_event("a", 1.0), Err(ManualEventError::TooManyEvents));
    });
    assert_eq!(messages.len(), 32);
}
