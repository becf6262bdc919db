"""`pisight run` with a mock camera, and a client on loopback."""

import itertools
import os
import shutil
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from measure import (
    MODEL,
    PISIGHT,
    SCRATCH,
    SECONDS,
    Argument,
    encode_clip,
    find_free_port,
    print_row,
    run_pisight,
    start_background,
)

EVERY_FRAME = "--no-motion-check"
# A frame carries its number as a strip of black and white squares in the bottom left corner.
BIT_COUNT = 8
SQUARE_SIZE = 16


def measure_outputs() -> None:
    """The camera sends MJPEG, as most USB cameras do at 720p30, so its decoding is counted."""
    measure_run("720p30, no output")
    shutil.rmtree(SCRATCH / "recordings", ignore_errors=True)
    recording = ["--record", "recordings", "--record-mode", "continuous"]
    measure_run("720p30, recording", *recording)
    with start_desktop(), start_rtsp_client("fakesink") as (address, _):
        outputs = ["--display", "--rtsp", address, "--no-password", *recording]
        measure_run("720p30, recording, RTSP and a window on a 1080p screen", *outputs)


def measure_run(name: str, *outputs: Argument) -> None:
    with serve_mjpeg_camera() as (url, _):
        cost = run_pisight("run", "--source", url, "--duration", f"{SECONDS}s", EVERY_FRAME, *outputs)
    summary = cost.stderr.splitlines()[-1]
    print_row(name, f"{cost.cpu_seconds / cost.seconds:.2f} cores, {cost.peak_mb:.0f} MB; {summary}")


def measure_rtsp_latency() -> None:
    """From the moment that an MJPEG camera sends a frame until a client has decoded it."""
    report_rtsp_latency("camera to RTSP client, 720p30")
    report_rtsp_latency("the same, with a detector ten times too slow", "--kernels", "scalar", "--threads", 1)


def report_rtsp_latency(name: str, *options: Argument) -> None:
    strip = (
        f"videocrop top={720 - SQUARE_SIZE // 2} bottom={SQUARE_SIZE // 2 - 2} right={1280 - BIT_COUNT * SQUARE_SIZE}"
    )
    decode = f"rtph264depay ! h264parse ! avdec_h264 max-threads=1 ! {strip} ! fdsink sync=false"
    delays = []
    with serve_mjpeg_camera() as (url, send_times), start_rtsp_client(decode) as (address, images):
        inputs: list[Argument] = ["--source", url, "--model", MODEL, EVERY_FRAME]
        with start_background(PISIGHT, "run", *inputs, "--rtsp", address, "--no-password", *options):
            warmup_end = time.perf_counter() + 3
            while (now := time.perf_counter()) < warmup_end + SECONDS:
                # Two rows of I420.
                luma = os.read(images, 3 * BIT_COUNT * SQUARE_SIZE)
                number = sum((luma[SQUARE_SIZE * bit + SQUARE_SIZE // 2] > 128) << bit for bit in range(BIT_COUNT))
                if now > warmup_end:
                    delays.append(1e3 * (time.perf_counter() - send_times[number]))
    median, percentile_99 = (statistics.quantiles(delays, n=100)[index] for index in (49, 98))
    print_row(name, f"median {median:.1f} ms, 99th percentile {percentile_99:.1f} ms, {len(delays) / SECONDS:.1f} fps")


@contextmanager
def serve_mjpeg_camera() -> Iterator[tuple[str, dict[int, float]]]:
    """Serves real footage to one client. Yields its URL, and the latest send time of each frame number."""
    send_times: dict[int, float] = {}
    box = f"drawbox=y={720 - SQUARE_SIZE}:h={SQUARE_SIZE}:t=fill"
    squares = [
        f"{box}:x={SQUARE_SIZE * bit}:w={SQUARE_SIZE}:c=white:enable='bitand(n,{1 << bit})'" for bit in range(BIT_COUNT)
    ]
    video = encode_clip(
        "numbered.mjpeg", "1280x720", 1 << BIT_COUNT, f"{box}:w={BIT_COUNT * SQUARE_SIZE}:c=black", *squares
    )
    start_of_image = b"\xff\xd8\xff"
    jpegs = [start_of_image + rest for rest in video.read_bytes().split(start_of_image)[1:]]

    def serve(server: socket.socket) -> None:
        with server.accept()[0] as client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            start = time.perf_counter()
            for index, (number, jpeg) in enumerate(itertools.cycle(enumerate(jpegs))):
                time.sleep(max(0, start + index / 30 - time.perf_counter()))
                send_times[number] = time.perf_counter()
                part_header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                client.sendall(part_header + jpeg + b"\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=[server], daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/", send_times


@contextmanager
def start_rtsp_client(elements: str) -> Iterator[tuple[str, int]]:
    """Yields an address, which the client plays once it accepts connections, and the client's output descriptor."""
    port = find_free_port()
    wait = f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.1; done"
    play = f"exec gst-launch-1.0 -q rtspsrc location=rtsp://127.0.0.1:{port}/live latency=0 protocols=tcp ! {elements}"
    with start_background("bash", "-c", f"{wait}; {play}") as client:
        assert client.stdout
        yield f"127.0.0.1:{port}", client.stdout.fileno()


@contextmanager
def start_desktop() -> Iterator[None]:
    with start_background("Xvfb", "-displayfd", 1, "-screen", 0, "1920x1080x24") as server:
        assert server.stdout
        os.environ["DISPLAY"] = f":{int(server.stdout.readline())}"
        os.environ.pop("WAYLAND_DISPLAY", None)
        yield
