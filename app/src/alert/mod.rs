//! Alerts: notifications through ntfy, and event messages to webhooks.
//!
//! ```text
//! event bus ─► router thread ─┬► Notifier ──────► queue ─► sender thread ─► ntfy
//!                             └► WebhookFilter ─► queue ─► sender thread ─► webhook
//! ```
//!
//! The router does no network I/O, and each endpoint has its own bounded queue, so an unreachable
//! server delays neither a camera nor another server.

mod endpoint;
mod limits;
mod manual_event;
mod notification;
mod notifier;
pub mod queue;
mod sender;
#[cfg(test)]
mod tests;
mod webhook_filter;

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
pub use endpoint::Endpoint;
use endpoint::{Protocol, Request};
pub use limits::AlertLimits;
pub use manual_event::ManualEventRequest;
use notification::Notification;
pub use notification::Site;
use notifier::Notifier;
use pisight_pipeline::event::{EventBus, Message};
use pisight_pipeline::thread::{Shutdown, ThreadHandle};
use queue::QueuedMessage;
pub use sender::AlertStatus;
use sender::Sender;
use webhook_filter::WebhookFilter;

use crate::state::Arming;

/// Follows the name of a server that accepted a notification only without its image.
pub const TEXT_ONLY_HINT: &str = "rejects images, so alerts have only text; on your own server, set \
                                  `base-url` and `attachment-cache-dir`, and check its attachment limits";
/// Messages between the event bus and the router. These still contain their JPEGs.
const SUBSCRIPTION_CAPACITY: usize = 256;

/// Sends alerts until it is dropped.
#[derive(Debug)]
pub struct Alerter {
    stop: Shutdown,
    /// The router's, and then each sender's.
    threads: Vec<ThreadHandle<()>>,
    status: AlertStatus,
    flush_timeout: Duration,
}

/// What an [`Alerter`] sends, and where.
pub struct AlerterConfig {
    pub endpoints: Vec<Endpoint>,
    /// One for each camera.
    pub limits: Vec<AlertLimits>,
    pub arming: Arming,
    pub site: Site,
    /// How long the end of the run waits for the queued alerts.
    pub flush_timeout: Duration,
}

struct Router {
    notifier: Notifier,
    webhook_filter: WebhookFilter,
    arming: Arming,
    site: Site,
    ntfy_senders: Vec<Sender>,
    webhook_senders: Vec<Sender>,
}

impl Alerter {
    /// Subscribes to `bus`. The state of each endpoint goes to `status`.
    pub fn start(config: AlerterConfig, bus: &EventBus, status: AlertStatus) -> Self {
        let AlerterConfig { endpoints, limits, arming, site, flush_timeout } = config;
        let (mut ntfy_senders, mut webhook_senders, mut threads) = (vec![], vec![], vec![]);
        for endpoint in endpoints {
            tracing::info!("sending alerts to {endpoint}");
            let senders = match endpoint.protocol {
                Protocol::Ntfy => &mut ntfy_senders,
                Protocol::Webhook => &mut webhook_senders,
            };
            let (sender, thread) = Sender::start(endpoint, &status);
            senders.push(sender);
            threads.push(thread);
        }
        let (notifier, webhook_filter) = (Notifier::new(&limits), WebhookFilter::new(&limits));
        let router =
            Router { notifier, webhook_filter, arming, site, ntfy_senders, webhook_senders };
        let (messages, stop) =
            (bus.subscribe_to_messages(SUBSCRIPTION_CAPACITY), Shutdown::default());
        let router_stop = stop.clone();
        threads
            .insert(0, ThreadHandle::spawn("alerts", move || router.run(&messages, &router_stop)));
        Self { stop, threads, status, flush_timeout }
    }
}

impl Drop for Alerter {
    fn drop(&mut self) {
        self.stop.request();
        let deadline = Some(Instant::now() + self.flush_timeout);
        for thread in self.threads.drain(..) {
            let _ = thread.join_until(deadline);
        }
        if let count @ 1.. = self.status.get_queued_count() {
            tracing::warn!("{count} alerts were not delivered");
        }
    }
}

impl Router {
    fn run(mut self, messages: &Receiver<Arc<Message>>, stop: &Shutdown) {
        let start = Instant::now();
        loop {
            let deadline = self.notifier.get_deadline();
            let timer = deadline.map_or_else(crossbeam_channel::never, |deadline| {
                crossbeam_channel::at(start + deadline)
            });
            let received = crossbeam_channel::select_biased! {
                recv(messages) -> message => message.map_err(RecvTimeoutError::from),
                recv(timer) -> _ => Err(RecvTimeoutError::Timeout),
                recv(stop.receiver()) -> _ => Err(RecvTimeoutError::Disconnected),
            };
            match received {
                Ok(message) => self.route_message(&message, start.elapsed()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.send_due_groups(start.elapsed());
        }
        self.send_due_groups(Duration::MAX);
    }

    fn route_message(&mut self, message: &Message, now: Duration) {
        let arming = LazyCell::new(|| self.arming.get_state());
        let is_armed = || arming.is_armed;
        if !self.webhook_senders.is_empty() {
            for message in self.webhook_filter.select_messages(message, is_armed, now) {
                let request = Arc::new(Request::from_json(message.encode_line()));
                for sender in &self.webhook_senders {
                    sender.push_message(QueuedMessage::new(&message, Arc::clone(&request)));
                }
            }
        }
        match message {
            _ if self.ntfy_senders.is_empty() => {}
            Message::Event(event) => self.notifier.add_event(event, is_armed, now),
            Message::Health(health) => {
                self.send_notification(Notification::from_health(health, &self.site));
            }
            _ => {}
        }
    }

    fn send_due_groups(&mut self, now: Duration) {
        for group in self.notifier.take_due_groups(now) {
            self.send_notification(Notification::from_events(&group, &self.site));
        }
    }

    fn send_notification(&self, notification: Notification) {
        let request = Arc::new(notification.into_request());
        for sender in &self.ntfy_senders {
            sender.push_message(QueuedMessage { event: None, payload: Arc::clone(&request) });
        }
    }
}

/// Sends one test alert from `site`, without retries. Returns whether it was complete: false if
/// the server accepted it only without its image.
pub fn send_test_alert(endpoint: &Endpoint, site: &Site) -> anyhow::Result<bool> {
    let request = match endpoint.protocol {
        Protocol::Ntfy => Notification::create_test(site).into_request(),
        Protocol::Webhook => {
            let time = format!("{:.3}", jiff::Timestamp::now());
            let line = serde_json::json!({ "type": "test", "time": time });
            Request::from_json(format!("{line}\n").into_bytes())
        }
    };
    Ok(endpoint.send_request(&request)?)
}
