//! The broker's address, and one connection to it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rumqttc::{
    Client, ConnectReturnCode, Connection, ConnectionError, Event, LastWill, MqttOptions, Outgoing,
    Packet, Publish, QoS, SubscribeReasonCode, TlsConfiguration, TlsError, Transport,
};
use rustls::ClientConfig;
use url::Url;

use super::certificate::{TrustSource, build_tls_config, describe_handshake_error};
use super::topics::{OFFLINE, Topics};
use crate::config::MqttConfig;
use crate::state;

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The incoming messages that are read at once, so that a flood cannot prevent publishing.
const MAX_BATCH_LENGTH: usize = 256;
/// Also for incoming packets, since a larger retained one would fail every connection.
const MAX_PACKET_BYTES: usize = 16 << 20;

/// A broker's address and credentials. `Display` omits the credentials.
pub struct Broker {
    host: String,
    port: u16,
    credentials: Option<(String, String)>,
    tls: Option<Arc<ClientConfig>>,
}

impl Broker {
    /// Returns `None` if no broker is configured.
    pub fn from_config(config: &MqttConfig) -> Result<Option<Self>> {
        let Some(url) = &config.url else { return Ok(None) };
        let trust = match (config.fingerprint, &config.ca_file) {
            (Some(fingerprint), _) => TrustSource::Fingerprint(fingerprint),
            (None, Some(path)) => TrustSource::AuthorityFile(path),
            (None, None) => TrustSource::SystemAuthorities,
        };

        // Error messages omit the URL, since it may contain a password.
        let create_usage_error = |message: &str| url.origin.create_error(message);
        let create_format_error =
            || create_usage_error("--mqtt takes mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS");
        let url = Url::parse(&url.value).map_err(|_| create_format_error())?;
        let (tls, default_port) = match (url.scheme(), trust) {
            ("mqtt", TrustSource::SystemAuthorities) => (None, 1883),
            ("mqtt", _) => bail!(create_usage_error(
                "--mqtt-ca and --mqtt-fingerprint need a broker that begins with mqtts://"
            )),
            ("mqtts", _) => (Some(Arc::new(build_tls_config(trust)?)), 8883),
            _ => bail!(create_format_error()),
        };
        ensure!(matches!(url.path(), "" | "/"), create_format_error());
        let decode_percent =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let password = match &config.password_file {
            Some(path) => state::read_password(path)
                .with_context(|| format!("cannot read the MQTT password in {}", path.display()))?,
            None => decode_percent(url.password().unwrap_or_default()),
        };
        let user = decode_percent(url.username());
        ensure!(
            password.is_empty() || !user.is_empty(),
            create_usage_error("the MQTT password needs a user; give --mqtt mqtt://USER@HOST")
        );
        let host = url.host_str().ok_or_else(create_format_error)?.to_owned();
        let credentials = (!user.is_empty()).then_some((user, password));
        Ok(Some(Self { host, port: url.port().unwrap_or(default_port), credentials, tls }))
    }

    pub(super) fn connect(&self, topics: &Topics) -> Result<MqttConnection> {
        // rustls rejects an IPv6 address in brackets as a server name.
        let host = self.host.trim_matches(['[', ']']);
        let mut options = MqttOptions::new(topics.format_device_id(), host, self.port);
        let will = LastWill::new(&topics.availability_topic, OFFLINE, QoS::AtLeastOnce, true);
        options.set_keep_alive(KEEP_ALIVE).set_last_will(will);
        options.set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        if let Some((user, password)) = &self.credentials {
            options.set_credentials(user, password);
        }
        if let Some(config) = &self.tls {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::clone(config))));
        }
        let (client, connection) = Client::new(options, 1);
        let mut connection = MqttConnection { client, connection, received: Vec::new() };
        connection.wait_for_event(|event| matches!(event, Event::Incoming(Packet::ConnAck(_))))?;
        Ok(connection)
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the MQTT broker at {}:{}", self.host, self.port)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retain {
    Yes,
    No,
}

/// An open connection. At most one message is in flight, so each delivery is confirmed.
pub(super) struct MqttConnection {
    client: Client,
    connection: Connection,
    /// The messages of its subscriptions that have not been taken.
    received: Vec<Publish>,
}

impl MqttConnection {
    /// Returns once the broker has acknowledged the message.
    pub fn publish(&mut self, topic: &str, payload: &[u8], retain: Retain) -> Result<()> {
        self.client.try_publish(topic, QoS::AtLeastOnce, retain == Retain::Yes, payload)?;
        self.wait_for_event(|event| matches!(event, Event::Incoming(Packet::PubAck(_))))
    }

    /// Returns once the broker has answered. A rejection is only logged, since publishing may
    /// still be allowed.
    pub fn subscribe(&mut self, filter: &str) -> Result<()> {
        self.client.try_subscribe(filter, QoS::AtMostOnce)?;
        self.wait_for_event(|event| {
            let Event::Incoming(Packet::SubAck(reply)) = event else { return false };
            if reply.return_codes.contains(&SubscribeReasonCode::Failure) {
                tracing::warn!("the MQTT broker rejects a subscription to {filter}; check its ACL");
            }
            true
        })
    }

    /// Returns the messages that have arrived. It also sends a ping if one is due, and fails if the
    /// broker has disconnected.
    pub fn receive_messages(&mut self) -> Result<Vec<Publish>> {
        while self.received.len() < MAX_BATCH_LENGTH
            && let Ok(event) = self.connection.recv_timeout(Duration::from_millis(2))
        {
            if let Event::Incoming(Packet::Publish(message)) =
                event.map_err(convert_connection_error)?
            {
                self.received.push(message);
            }
        }
        Ok(std::mem::take(&mut self.received))
    }

    pub fn close(mut self) {
        if self.client.try_disconnect().is_ok() {
            let _ =
                self.wait_for_event(|event| matches!(event, Event::Outgoing(Outgoing::Disconnect)));
        }
    }

    /// Terminates even if the broker is unresponsive, since the next ping then fails.
    fn wait_for_event(&mut self, is_expected: impl Fn(&Event) -> bool) -> Result<()> {
        for event in self.connection.iter() {
            match event.map_err(convert_connection_error)? {
                Event::Incoming(Packet::Publish(message)) => self.received.push(message),
                event if is_expected(&event) => return Ok(()),
                _ => {}
            }
        }
        bail!("the connection was closed")
    }
}

fn convert_connection_error(error: ConnectionError) -> anyhow::Error {
    use ConnectReturnCode::{BadUserNamePassword, NotAuthorized};
    match error {
        ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized) => {
            anyhow!(
                "it rejected the credentials (check the user in --mqtt, and --mqtt-password-file)"
            )
        }
        ConnectionError::Tls(TlsError::Io(cause)) => anyhow!(describe_handshake_error(&cause)),
        ConnectionError::Io(cause) => cause.into(),
        other => other.into(),
    }
}
