"""A mock RTSP camera on loopback, which sends H.264 files over TCP."""

import itertools
import re
import socketserver
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MAX_PAYLOAD_BYTES = 1400
ACCESS_UNIT_DELIMITER = b"\0\0\0\1\x09"
FRAGMENTATION_UNIT = 28
DESCRIPTION = "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


@dataclass
class Stream:
    """`path` is an Annex B stream with access unit delimiters and no B-frames, which is sent in a loop."""

    path: Path
    fps: float


@contextmanager
def serve_streams(streams: dict[str, Stream]) -> Iterator[str]:
    """Yields the URL to which `/NAME` is appended."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):
                while request := b"\n".join(iter(lambda: self.rfile.readline().strip(), b"")).decode():
                    method, url = request.split()[:2]
                    self.wfile.write(format_response(method, request))
                    if method == "PLAY":
                        for packets in pace_packets(streams[url.split("/")[3]]):
                            self.wfile.write(packets)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"rtsp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def format_response(method: str, request: str) -> bytes:
    body = DESCRIPTION if method == "DESCRIBE" else ""
    # The long timeout makes keep-alive requests, which are not read while a stream plays, unnecessary.
    headers = [*re.findall(r"CSeq: \d+", request), "Session: 1;timeout=86400", f"Content-Length: {len(body)}"]
    headers += ["Content-Type: application/sdp", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"]
    return "\r\n".join(["RTSP/1.0 200 OK", *headers, "", body]).encode()


def pace_packets(stream: Stream) -> Iterator[bytes]:
    """Yields the interleaved RTP packets of each frame when it is due."""
    frames = [packetize_frame(frame) for frame in stream.path.read_bytes().split(ACCESS_UNIT_DELIMITER)[1:]]
    start, sequence = time.monotonic(), itertools.count()
    for index, payloads in enumerate(itertools.cycle(frames)):
        time.sleep(max(0, start + index / stream.fps - time.monotonic()))
        timestamp, packets = round(index * 90_000 / stream.fps), []
        for number, payload in enumerate(payloads, 1):
            marker = 0x80 if number == len(payloads) else 0
            packet = struct.pack("!BBHII", 0x80, marker | 96, next(sequence) & 0xFFFF, timestamp, 1) + payload
            packets.append(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
        yield b"".join(packets)


def packetize_frame(frame: bytes) -> list[bytes]:
    """Returns the RTP payloads, by RFC 6184, of the NAL units that follow a delimiter."""
    payloads = []
    for unit in (unit.rstrip(b"\0") for unit in frame.split(b"\0\0\1")[1:]):
        if len(unit) <= MAX_PAYLOAD_BYTES:
            payloads.append(unit)
            continue
        size = MAX_PAYLOAD_BYTES - 2
        for offset in range(1, len(unit), size):
            flags = (offset == 1) << 7 | (offset + size >= len(unit)) << 6
            header = bytes([unit[0] & 0xE0 | FRAGMENTATION_UNIT, flags | unit[0] & 0x1F])
            payloads.append(header + unit[offset : offset + size])
    return payloads
