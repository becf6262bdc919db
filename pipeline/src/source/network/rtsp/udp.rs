//! RTP over UDP, for cameras that do not interleave it on the control connection.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};

use super::rtp::{ReorderBuffer, RtpPacket};
use crate::source::timing::POLL_INTERVAL;
use crate::time::MonotonicTime;

/// A keyframe arrives as one burst. The kernel caps this at `net.core.rmem_max`.
const RECEIVE_BUFFER_SIZE: usize = 2 << 20;
const EMPTY_RTP_PACKET: [u8; 12] = [0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const EMPTY_RECEIVER_REPORT: [u8; 8] = [0x80, 201, 0, 1, 0, 0, 0, 0];

pub(super) struct UdpTransport {
    rtp_socket: UdpSocket,
    rtcp_socket: UdpSocket,
    /// Even. The RTCP port is the next.
    pub rtp_port: u16,
    server: IpAddr,
    reorder_buffer: ReorderBuffer,
    datagram: Vec<u8>,
}

impl UdpTransport {
    /// Binds a pair of ports on `local`, and accepts packets from `server` only.
    pub fn bind(local: IpAddr, server: IpAddr) -> io::Result<Self> {
        for _ in 0..100 {
            let rtp_socket = UdpSocket::bind((local, 0))?;
            let rtp_port = rtp_socket.local_addr()?.port();
            if rtp_port.is_multiple_of(2)
                && let Ok(rtcp_socket) = UdpSocket::bind((local, rtp_port + 1))
            {
                socket2::SockRef::from(&rtp_socket).set_recv_buffer_size(RECEIVE_BUFFER_SIZE)?;
                rtp_socket.set_read_timeout(Some(POLL_INTERVAL))?;
                let (reorder_buffer, datagram) =
                    (ReorderBuffer::default(), vec![0; u16::MAX.into()]);
                return Ok(Self {
                    rtp_socket,
                    rtcp_socket,
                    rtp_port,
                    server,
                    reorder_buffer,
                    datagram,
                });
            }
        }
        Err(ErrorKind::AddrInUse.into())
    }

    /// Sends a packet from each port, so that a stateful firewall or NAT admits the camera's.
    pub fn open_return_path(&self, server_port: Option<u16>) {
        if let Some(port) = server_port {
            // The stream may arrive without these.
            let _ = self.rtp_socket.send_to(&EMPTY_RTP_PACKET, (self.server, port));
            let rtcp_address = (self.server, port.wrapping_add(1));
            let _ = self.rtcp_socket.send_to(&EMPTY_RECEIVER_REPORT, rtcp_address);
        }
    }

    /// Receives for about [`POLL_INTERVAL`], and passes each packet to `deliver` in order.
    pub fn receive_packets<E>(
        &mut self,
        mut deliver: impl FnMut(RtpPacket) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = MonotonicTime::now();
        while start.elapsed() < POLL_INTERVAL {
            if let Ok((size, sender)) = self.rtp_socket.recv_from(&mut self.datagram)
                && sender.ip() == self.server
                && let Some(packet) =
                    RtpPacket::parse(self.datagram[..size].to_vec(), MonotonicTime::now())
            {
                self.reorder_buffer.insert_packet(packet);
            }
            while let Some(packet) = self.reorder_buffer.take_packet(MonotonicTime::now()) {
                deliver(packet)?;
            }
        }
        Ok(())
    }
}
