//! Full queues, crash recovery and panics.

use std::io::{self, Write};
use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::*;
use crate::broadcast::OverflowPolicy;

fn create_message(kind: EventKind, id: i64) -> Message {
    let line = r#"{"type":"start","id":1,"label":"dog","score":0.9,
        "time":"2027-01-02T17:00:00.000Z","zones":[],"duration":0.0,"box":[1,2,3,4]}"#;
    Message::Event(EventMessage { kind, id, ..serde_json::from_str(line).unwrap() })
}

fn list_queued_events(messages: &Receiver<Arc<Message>>) -> Vec<(EventKind, i64)> {
    messages.try_iter().filter_map(|it| it.as_event().map(|it| (it.kind.clone(), it.id))).collect()
}

#[test]
fn full_queue_drops_whole_events_and_counts_their_messages() {
    let bus = EventBus::default();
    let (messages, zone) = (bus.subscribe_to_messages(2), EventKind::Zone { zone: "drive".into() });
    (1..=3).for_each(|id| bus.publish(create_message(EventKind::Start, id)));
    bus.publish(create_message(zone, 1));
    (1..=3).for_each(|id| bus.publish(create_message(EventKind::End, id)));
    let received = list_queued_events(&messages);
    assert_eq!(
        received,
        [(EventKind::Start, 1), (EventKind::Start, 2), (EventKind::End, 1), (EventKind::End, 2)]
    );
    assert_eq!(bus.get_dropped_message_count(), 3);
}

#[test]
fn subscriber_added_after_startup_gets_each_recovered_end_once() {
    let directory = tempfile::tempdir().unwrap();
    let run_and_publish = |published: &[(EventKind, i64)]| {
        let (mut dispatcher, dispatch) =
            EventDispatcher::start(EventConfig::default(), OverflowPolicy::Drop).unwrap();
        dispatcher.open_journal(directory.path(), b"scope").unwrap();
        let (bus, messages) = (dispatcher.bus(), dispatcher.bus().subscribe_to_messages(10));
        let recovered = list_queued_events(&messages);
        published.iter().for_each(|(kind, id)| bus.publish(create_message(kind.clone(), *id)));
        drop(dispatch);
        dispatcher.finish().unwrap();
        recovered
    };
    assert_eq!(
        run_and_publish(&[(EventKind::Start, 1), (EventKind::Start, 2), (EventKind::End, 1)]),
        []
    );
    assert_eq!(run_and_publish(&[]), [(EventKind::End, 2)]);
    assert_eq!(run_and_publish(&[]), []);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn line_that_a_full_disk_cuts_is_completed_before_the_next() {
    /// Accepts 10 bytes, fails twice, and then accepts everything.
    struct FullDisk<'a>(&'a mut Vec<u8>, usize);
    impl Write for FullDisk<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1 += 1;
            match self.1 {
                1 => self.0.write(&bytes[..10]),
                2 | 3 => Err(io::ErrorKind::StorageFull.into()),
                _ => self.0.write(bytes),
            }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (bus, mut bytes) = (EventBus::default(), Vec::new());
    let messages = bus.subscribe_to_messages(3);
    (1..=3).for_each(|id| bus.publish(create_message(EventKind::Start, id)));
    bus.close();
    let output = FullDisk(&mut bytes, 0);
    json_log::write_messages(&messages, output, &bus.journal, &bus, OverflowPolicy::Drop).unwrap();
    let expected = [1, 3].map(|id| create_message(EventKind::Start, id).encode_line());
    assert_eq!(bytes, expected.concat());
}

#[test]
fn consumer_panic_is_an_error() {
    struct PanickingWriter;
    impl Write for PanickingWriter {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            panic!("expected by the test")
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (mut dispatcher, dispatch) =
        EventDispatcher::start(EventConfig::default(), OverflowPolicy::Block).unwrap();
    dispatcher.start_stream_log(PanickingWriter);
    dispatcher.bus().publish(create_message(EventKind::Start, 1));
    drop(dispatch);
    assert!(dispatcher.finish().unwrap_err().to_string().contains("event log thread panicked"));
}
