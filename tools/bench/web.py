"""The web page in Chromium, and the cost and delay of the web server's streams."""

import json
import os
import shutil
import sqlite3
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import date, timedelta
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from live import BIT_COUNT, SQUARE_SIZE, serve_mjpeg_camera
from measure import (
    MODEL,
    PISIGHT,
    SCRATCH,
    Argument,
    encode_clip,
    find_free_port,
    print_row,
    read_cpu_seconds,
    start_background,
)

EVENT_COUNT = 100_000
DAY_COUNT = 30
VIEWER_COUNT = 5
# The camera repeats its footage after this long, so the detector does the same work in each such period.
LOOP_SECONDS = (1 << BIT_COUNT) / 30
RECORDINGS = SCRATCH / "web-recordings"

# Posts a WebDriver command of one session, and returns its value.
Browser = Callable[[str, dict[str, Any]], Any]

# Resolves with the milliseconds from a change of the URL to the first paint that shows a selector.
TIME_VIEW_SCRIPT = """
const [hash, selector] = arguments, waitForFrame = () => new Promise(requestAnimationFrame);
location.hash = "#/event?id=0";
await new Promise((resolve) => setTimeout(resolve, 300));
const start = performance.now();
location.hash = hash;
do await waitForFrame(); while (!document.querySelector(selector));
await new Promise((resolve) => setTimeout(resolve));
return performance.now() - start;"""

# Resolves with the number and the Unix display time of each frame that is shown in three seconds.
READ_FRAMES_SCRIPT = """
const [bitCount, square] = arguments, video = document.querySelector("video"), frames = [];
const context = new OffscreenCanvas(bitCount, 1).getContext("2d");
context.imageSmoothingEnabled = false;
for (const end = performance.now() + 3000; performance.now() < end; ) {
  const time = await new Promise((resolve) => video.requestVideoFrameCallback((_, { expectedDisplayTime }) => {
    context.drawImage(video, 0, video.videoHeight - square, bitCount * square, square, 0, 0, bitCount, 1);
    resolve(Date.now() + expectedDisplayTime - performance.now());
  }));
  const pixels = context.getImageData(0, 0, bitCount, 1).data;
  let number = 0;
  for (let bit = 0; bit < bitCount; bit++) number |= (pixels[4 * bit] > 128) << bit;
  frames.push([number, time / 1000]);
}
return frames;"""

open_url = build_opener(ProxyHandler({})).open


def measure_web_page() -> None:
    """pisight records a 720p30 MJPEG camera throughout, so its encoder is always running."""
    shutil.rmtree(RECORDINGS, ignore_errors=True)
    with start_server("--record", RECORDINGS, "--record-mode", "continuous") as (url, pid, send_times):
        measure_viewers(url, pid)
        insert_events()
        with start_browser() as browser:
            browser("/url", {"url": url})
            measure_live_delay(browser, send_times)
            measure_views(browser)


def measure_detection_delay() -> None:
    """A frame that the camera's connection loses makes every later delay seem longer, never shorter."""
    with start_server() as (url, _, send_times), open_url(f"{url}api/detections") as lines:
        numbers = (json.loads(line)["frame"] % (1 << BIT_COUNT) for line, _ in zip(lines, range(150), strict=False))
        report_delays("camera to /api/detections", [time.perf_counter() - send_times[it] for it in numbers])


def measure_viewers(url: str, pid: int) -> None:
    """Each viewer reads the video and polls the status each second, as the page does."""

    def watch_stream() -> None:
        with open_url(f"{url}stream.mp4") as stream:
            poll_time = 0.0
            while not is_done.is_set():
                assert stream.read1(), "the stream ended"
                if time.perf_counter() - poll_time > 1:
                    poll_time = time.perf_counter()
                    open_url(f"{url}api/status").close()

    core_counts = []
    for viewer_count in (0, VIEWER_COUNT):
        is_done = threading.Event()
        with ThreadPoolExecutor(VIEWER_COUNT) as pool:
            viewers = [pool.submit(watch_stream) for _ in range(viewer_count)]
            start_seconds = read_cpu_seconds(pid)
            time.sleep(LOOP_SECONDS)
            core_counts.append((read_cpu_seconds(pid) - start_seconds) / LOOP_SECONDS)
            is_done.set()
            for viewer in viewers:
                viewer.result()
    idle, watched = core_counts
    print_row(f"{VIEWER_COUNT} viewers", f"{watched - idle:+.3f} cores, from {idle:.3f} with none")


def measure_live_delay(browser: Browser, send_times: dict[int, float]) -> None:
    script = "while (!document.querySelector('.live video')?.currentTime) await new Promise(requestAnimationFrame)"
    browser("/execute/sync", {"script": script, "args": []})
    time.sleep(2)
    delays = []
    for _ in range(2):
        frames = browser("/execute/sync", {"script": READ_FRAMES_SCRIPT, "args": [BIT_COUNT, SQUARE_SIZE]})
        clock_offset = time.time() - time.perf_counter()
        delays += [display_time - clock_offset - send_times[number] for number, display_time in frames]
    report_delays("camera to the page's live view", delays)


def measure_views(browser: Browser) -> None:
    day = date.today() - timedelta(days=DAY_COUNT // 2)
    for name, route, selector in [
        ("the list", "events", "#events li"),
        ("a rare class", "events?label=bear", "#events li"),
        ("a zone on one day", f"events?zone=porch&day={day}", "#events li"),
        ("a day's timeline", f"timeline?day={day}", "#day-track .event[d^=M]"),
        ("the counts of 30 days", "counts?days=30", ".bars i"),
    ]:
        body = {"script": TIME_VIEW_SCRIPT, "args": [f"#/{route}", selector]}
        times = [browser("/execute/sync", body) for _ in range(3)]
        print_row(
            f"{EVENT_COUNT:,} events: {name}", f"median {statistics.median(times):.0f} ms, at most {max(times):.0f} ms"
        )


def report_delays(name: str, seconds: list[float]) -> None:
    median, maximum = 1e3 * statistics.median(seconds), 1e3 * max(seconds)
    print_row(name, f"median {median:.0f} ms, at most {maximum:.0f} ms, in {len(seconds)} frames")


def insert_events() -> None:
    """Adds events that share one snapshot, and a row without a file for each minute of video."""
    shutil.copy(encode_clip("snapshot.jpg", "1280x720", 1), RECORDINGS)
    start_ms = int(time.time() - DAY_COUNT * 86_400 - 3600) * 1000
    events = []
    for index in range(EVENT_COUNT):
        label = "bear" if index % 5000 == 0 else ("person", "car", "cat")[index % 3]
        event_ms = start_ms + index * DAY_COUNT * 86_400_000 // EVENT_COUNT
        zones = json.dumps(["porch"] if index % 7 == 0 else [])
        events.append((EVENT_COUNT + index, label, event_ms, event_ms + 1000 * (index % 40), zones))
    with closing(sqlite3.connect(RECORDINGS / "pisight.db", timeout=60)) as database, database:
        database.executemany(
            "INSERT INTO events (id, camera, label, score, start_ms, end_ms, duration_ms, zones, box, snapshot, "
            "running_ms) VALUES (?1, 'drive', ?2, 0.9, ?3, ?4, ?4 - ?3, ?5, '[400,100,700,700]', 'snapshot.jpg', 0)",
            events,
        )
        database.executemany(
            "INSERT INTO recordings (camera, name, start_ms, duration_ms, motion, running_ms) "
            "VALUES ('drive', 'absent.mp4', ?, 60000, '[[5000,9000]]', 0)",
            [(start_ms + 60_000 * minute,) for minute in range(DAY_COUNT * 24 * 60)],
        )


@contextmanager
def start_server(*options: Argument) -> Iterator[tuple[str, int, dict[int, float]]]:
    """Yields the page's URL, the server's pid, and the latest send time of each frame number."""
    address = f"127.0.0.1:{find_free_port()}"
    with serve_mjpeg_camera() as (source, send_times):
        inputs: list[Argument] = ["--source", source, "--model", MODEL, "--name", "drive"]
        with start_background(PISIGHT, "run", *inputs, "--web", address, "--no-password", *options) as server:
            wait_for_url(f"http://{address}/api/health")
            time.sleep(2)
            yield f"http://{address}/", server.pid, send_times


@contextmanager
def start_browser() -> Iterator[Browser]:
    port = find_free_port()
    session_url = f"http://127.0.0.1:{port}/session"

    def post_command(route: str, body: dict[str, Any]) -> object:
        with open_url(Request(session_url + route, json.dumps(body).encode())) as response:
            return json.load(response)["value"]

    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-proxy-server"]
    flags += ["--disable-component-update", "--window-size=1280,800", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    with start_background("chromedriver", f"--port={port}"):
        wait_for_url(f"http://127.0.0.1:{port}/status")
        session: Any = post_command("", {"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}})
        session_url += f"/{session['sessionId']}"
        try:
            yield post_command
        finally:
            open_url(Request(session_url, method="DELETE")).close()


def wait_for_url(url: str) -> None:
    deadline = time.perf_counter() + 30
    while time.perf_counter() < deadline:
        with suppress(OSError):
            return open_url(url).close()
        time.sleep(0.1)
    raise TimeoutError(f"{url} did not respond within 30 s")
