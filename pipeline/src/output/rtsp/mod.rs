//! Serves each camera's encoded video at `rtsp://HOST:PORT/NAME`.

mod auth;
mod connection;
mod media;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use connection::Connections;
use gstreamer::glib;
use gstreamer_rtsp_server::gst_rtsp::{RTSPLowerTrans, RTSPStatusCode};
use gstreamer_rtsp_server::prelude::*;
use gstreamer_rtsp_server::{RTSPAddressPool, RTSPMediaFactory, RTSPServer, gio};

use super::OutputError;
use crate::access::Credentials;
use crate::codec::EncodedVideo;
use crate::thread::ThreadHandle;

const MAX_SESSIONS: u32 = 32;
/// With a full backlog the kernel drops new connections, whoever makes them.
const LISTEN_BACKLOG: i32 = 1024;
const MAX_REQUEST_BYTES: u32 = 16 * 1024;
const UDP_PORTS: (u16, u16) = (20000, 29999);

/// Serves until it is dropped.
#[derive(Debug)]
pub struct RtspServer {
    address: SocketAddr,
    main_loop: glib::MainLoop,
}

impl RtspServer {
    /// Serves each of `streams`, of which there is at least one, at `/` and its name. Without
    /// `credentials`, authentication is disabled.
    pub fn start(
        address: SocketAddr,
        credentials: Option<&Credentials>,
        streams: &[(&str, &EncodedVideo)],
    ) -> Result<Self, OutputError> {
        let factories =
            streams.iter().map(|&(name, video)| Ok((name, media::create_factory(video)?, video)));
        Self::serve(&factories.collect::<Result<Vec<_>, OutputError>>()?, address, credentials)
    }

    /// The bound address, with the assigned port if port 0 was requested.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn serve(
        streams: &[(&str, RTSPMediaFactory, &EncodedVideo)],
        mut address: SocketAddr,
        credentials: Option<&Credentials>,
    ) -> Result<Self, OutputError> {
        let server = RTSPServer::new();
        server.set_address(&address.ip().to_string());
        server.set_service(&address.port().to_string());
        server.set_backlog(LISTEN_BACKLOG);
        server.set_content_length_limit(MAX_REQUEST_BYTES);
        // A thread for each client, so that a stalled client delays no other's requests.
        // `Connections` limits their number.
        server.thread_pool().expect("a server has threads").set_max_threads(-1);
        server.session_pool().expect("a server has sessions").set_max_sessions(MAX_SESSIONS);
        // Without a pool, UDP sockets listen on every interface.
        let pool = (!address.ip().is_unspecified()).then(RTSPAddressPool::new);
        if let Some(pool) = &pool {
            let host = address.ip().to_string();
            pool.add_range(&host, &host, UDP_PORTS.0, UDP_PORTS.1, 0)
                .map_err(OutputError::gstreamer)?;
        }
        let paths = server.mount_points().expect("a server has paths");
        for (name, factory, video) in streams {
            paths.add_factory(&format!("/{name}"), factory.clone());
            factory.set_protocols(RTSPLowerTrans::TCP | RTSPLowerTrans::UDP);
            factory.set_address_pool(pool.as_ref());
            select_codec_on_describe(&server, name, factory, video);
        }
        let factories = Vec::from_iter(streams.iter().map(|(_, factory, _)| factory));
        let connections = Connections::attach(&server);
        match credentials {
            Some(credentials) => {
                auth::require_authentication(credentials, &connections, &server, &factories)
            }
            None => connection::reject_http_tunnels(&server),
        }

        let listener = server.create_source(gio::Cancellable::NONE).map_err(|error| {
            // Binding again yields an `io::Error` whose kind can be matched.
            let cause = TcpListener::bind(address).err().unwrap_or(io::Error::other(error));
            OutputError::Listen { service: "RTSP", address, cause }
        })?;
        address.set_port(server.bound_port() as u16);
        let context = glib::MainContext::new();
        listener.attach(Some(&context));
        create_cleanup_timer(&server, connections).attach(Some(&context));

        let main_loop = glib::MainLoop::new(Some(&context), false);
        let thread_loop = main_loop.clone();
        ThreadHandle::spawn("rtsp", move || {
            thread_loop.run();
            listener.destroy();
        });
        Ok(Self { address, main_loop })
    }
}

impl Drop for RtspServer {
    fn drop(&mut self) {
        // Quits from inside the loop, since a loop that has not started ignores `quit`.
        let main_loop = self.main_loop.clone();
        self.main_loop.context().spawn(async move { main_loop.quit() });
    }
}

/// Makes a request for the stream `name` wait, on its client's own thread, until the codec is known.
fn select_codec_on_describe(
    server: &RTSPServer,
    name: &str,
    factory: &RTSPMediaFactory,
    video: &EncodedVideo,
) {
    let stream = (name.to_owned(), factory.clone(), video.clone());
    server.connect_client_connected(move |_, client| {
        let (name, factory, video) = stream.clone();
        client.connect_pre_describe_request(move |_, context| {
            let path = context.uri().map(|uri| uri.decode_path_components()).unwrap_or_default();
            let is_ready =
                path.get(1).is_none_or(|it| *it != name) || media::select_codec(&factory, &video);
            if is_ready { RTSPStatusCode::Ok } else { RTSPStatusCode::ServiceUnavailable }
        });
    });
}

/// Creates the timer that removes expired sessions and closes idle connections.
fn create_cleanup_timer(server: &RTSPServer, connections: Connections) -> glib::Source {
    let sessions = server.session_pool().expect("a server has sessions");
    glib::timeout_source_new(Duration::from_secs(1), None, glib::Priority::DEFAULT, move || {
        sessions.cleanup();
        connections.close_idle_connections();
        glib::ControlFlow::Continue
    })
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};
    use std::sync::{Arc, Mutex};
    use std::time::Instant;

    use gstreamer as gst;

    use super::*;
    use crate::annotate::OverlayConfig;
    use crate::broadcast::OverflowPolicy;
    use crate::frame::{Colorimetry, Frame};
    use crate::metrics::Stats;
    use crate::output::Outputs;
    use crate::time::MonotonicTime;

    #[test]
    fn playback_continues_across_rtp_timestamp_and_sequence_wraparound() {
        let mut outputs = Outputs::new(
            OverlayConfig::default(),
            Default::default(),
            OverflowPolicy::Drop,
            &Stats::default(),
        );
        let factory = media::create_factory(outputs.video()).unwrap();
        let payloader = Arc::new(Mutex::new(None));
        let shared_payloader = Arc::clone(&payloader);
        factory.connect_media_configure(move |_, media| {
            let element = media.element().downcast::<gst::Bin>().unwrap().by_name("pay0").unwrap();
            element.set_property("timestamp-offset", u32::MAX - 90_000);
            element.set_property("seqnum-offset", i32::from(u16::MAX) - 30);
            *shared_payloader.lock().unwrap() = Some(element);
        });
        let server = RtspServer::serve(
            &[("live", factory, outputs.video())],
            ([127, 0, 0, 1], 0).into(),
            None,
        )
        .unwrap();
        let mut client = Command::new("ffprobe")
            .args("-v error -rtsp_transport tcp -read_intervals %+#70 -of csv=p=0".split(' '))
            .args(["-show_entries", "packet=pts", "-count_frames"])
            .arg(format!("rtsp://{}/live", server.address()))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("ffprobe is installed");

        let (start, mut has_wrapped) = (Instant::now(), false);
        while client.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < Duration::from_secs(60), "the client never finished");
            let mut frame = Frame::new(64, 48, Colorimetry::default());
            (frame.metadata.time, frame.metadata.interval) =
                (MonotonicTime::now(), Duration::from_millis(33));
            std::thread::sleep(frame.metadata.interval);
            outputs.publish_frame(Arc::new(frame), &[]).unwrap();
            has_wrapped |= payloader.lock().unwrap().as_ref().is_some_and(|payloader| {
                (1..1 << 31).contains(&payloader.property::<u32>("timestamp"))
                    && (1..1 << 15).contains(&payloader.property::<u32>("seqnum"))
            });
        }
        let output = client.wait_with_output().unwrap();
        assert!(has_wrapped && output.status.success());
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let text = String::from_utf8(output.stdout).unwrap();
        let times: Vec<i64> =
            text.lines().filter_map(|line| line.split(',').next()?.parse().ok()).collect();
        let is_monotonic = times.windows(2).all(|pair| (0..1 << 30).contains(&(pair[1] - pair[0])));
        assert!(is_monotonic && times[times.len() - 1] - times[0] > 135_000, "{times:?}");
    }
}
