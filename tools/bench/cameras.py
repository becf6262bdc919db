"""Several network cameras in one process, and passthrough."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cost_model import CYCLES_PER_SECOND, EMULATOR, PI_5, estimate_cost
from measure import (
    DATA,
    PISIGHT,
    PROJECT,
    SCRATCH,
    SECONDS,
    Argument,
    build_program,
    measure_command,
    print_row,
    read_cpu_seconds,
    run_pisight,
)
from pi5 import count_detector_ms, fit_detector_time, model_command
from rtsp_camera import Stream, serve_streams

BUSY_CLIPS = ["tracking/campus.mp4", "tracking/square.mp4", "tracking/shops.mp4", "videos/motorway.mp4"]
SUBSTREAM_FPS = 10
SUBSTREAM_BITRATE = 512_000
MAIN_FPS = 30
MAIN_BITRATE = 4_000_000
# The main stream repeats after this.
MAIN_SECONDS = 2
MAX_CPU_FRACTION = 0.8
TRIVIAL_MODEL: list[Argument] = ["--model", PROJECT / "pipeline/src/test_scene/detector.onnx", "--threads", 1]


def encode_stream(name: str, clip: str, size: str, fps: int, bitrate: int, seconds: int, *filters: str) -> Path:
    """Encodes `clip` as a camera does: High profile at a constant bitrate, with a keyframe each second."""
    path = SCRATCH / f"{name}.h264"
    if not path.exists():
        graph = ",".join([f"fps={fps}", f"scale={size}:force_original_aspect_ratio=increase", f"crop={size}", *filters])
        rate: list[Argument] = ["-b:v", bitrate, "-maxrate", bitrate, "-bufsize", bitrate]
        codec: list[Argument] = ["-preset", "superfast", "-x264-params", f"aud=1:bframes=0:scenecut=0:keyint={fps}"]
        partial_path = path.with_stem("partial")
        source: list[Argument] = ["-i", DATA / clip, "-t", seconds, "-vf", f"{graph},setsar=1"]
        measure_command("ffmpeg", "-nostdin", "-y", *source, *rate, *codec, partial_path)
        partial_path.rename(path)
    return path


def encode_main_stream() -> Path:
    return encode_stream("main", "tracking/shops.mp4", "1920:1080", MAIN_FPS, MAIN_BITRATE, MAIN_SECONDS)


def encode_substreams() -> list[Path]:
    """Each busy clip, and then each mirrored and played backward."""
    return [
        encode_stream(f"{Path(clip).stem}{suffix}", clip, "640:360", SUBSTREAM_FPS, SUBSTREAM_BITRATE, 30, *filters)
        for suffix, filters in [("", []), ("-reversed", ["hflip", "reverse"])]
        for clip in BUSY_CLIPS
    ]


def get_recording_options() -> list[Argument]:
    """Removes the recordings of the last run."""
    shutil.rmtree(SCRATCH / "recordings", ignore_errors=True)
    return ["--record", SCRATCH / "recordings", "--min-free", 0]


def get_video_bytes(directory: str) -> int:
    return sum(path.stat().st_size for path in (SCRATCH / directory).glob("*/*.mp4"))


@contextmanager
def serve_passthrough_camera() -> Iterator[list[Argument]]:
    """Yields the options of a run. It needs frames, so it gets a tiny substream at 1 fps and a trivial detector."""
    substream = encode_stream("tiny", BUSY_CLIPS[0], "64:36", 1, 10_000, 10)
    with serve_streams({"main": Stream(encode_main_stream(), MAIN_FPS), "sub": Stream(substream, 1)}) as url:
        yield ["--source", f"{url}/main", "--detect-source", f"{url}/sub", *TRIVIAL_MODEL, "--size", 32]


def measure_passthrough() -> None:
    with serve_passthrough_camera() as options:
        command = [PISIGHT, "run", "--quiet", *options, *get_recording_options()]
        with subprocess.Popen(list(map(str, command))) as process:
            try:
                while not get_video_bytes("recordings"):
                    assert process.poll() is None, f"{command} failed"
                    time.sleep(1)
                start, initial_seconds = time.monotonic(), read_cpu_seconds(process.pid)
                time.sleep(SECONDS)
                cpu_fraction = (read_cpu_seconds(process.pid) - initial_seconds) / (time.monotonic() - start)
            finally:
                process.terminate()
    recorded_mb = get_video_bytes("recordings") / 1e6
    print_row(
        "passthrough of 1080p30 at 4 Mbit/s, recorded", f"{cpu_fraction:.1%} of a core; {recorded_mb:.1f} MB of video"
    )


def measure_memory() -> None:
    substreams = encode_substreams()[:4]
    streams = {path.stem: Stream(path, SUBSTREAM_FPS) for path in substreams}
    with serve_streams(streams | {"main": Stream(encode_main_stream(), MAIN_FPS)}) as url:
        for name, keys in {
            "1080p30 passed through": f"source = '{url}/main'\ndetect-source = '{url}/{{}}'",
            "640x360 re-encoded": f"source = '{url}/{{}}'",
        }.items():
            peaks = []
            for count in (1, 4):
                sections = [f"[camera.{path.stem}]\n{keys.format(path.stem)}\n" for path in substreams[:count]]
                (SCRATCH / "cameras.toml").write_text("".join(sections))
                run = run_pisight(
                    "run", "--config", "cameras.toml", "--duration", f"{SECONDS}s", *get_recording_options()
                )
                assert "no signal" not in run.stderr, run.stderr
                peaks.append(run.peak_mb)
            one, four = peaks
            print_row(
                f"memory of four cameras, {name}", f"{four:.0f} MB against {one:.0f} MB for one: {four / one:.2f}x"
            )


def model_cameras() -> None:
    """Every frame that a lossless run detects is counted, so no camera is assumed to skip one."""
    program, substreams = build_program("--bin", "pisight", for_arm=True), encode_substreams()
    slope, intercept = fit_detector_time(program)
    slope += model_resampling(program, substreams[0])
    decoding_ms = model_decoding(program, substreams)
    # The packets of the substream are taken to cost as much for each byte as those of the main stream.
    passthrough_ms = model_passthrough(program) * (1 + SUBSTREAM_BITRATE / MAIN_BITRATE) / SUBSTREAM_FPS
    print_row(
        "Pi 5 model: each frame of a camera",
        f"decoding and motion {decoding_ms:.2f} ms; RTSP and recording {passthrough_ms:.2f} ms",
    )
    cpu_fractions = []
    for path in substreams:
        detector_ms = count_detector_ms(write_mp4(path, "substream.mp4"), slope, intercept)
        cpu_fractions.append((detector_ms + decoding_ms + passthrough_ms) * SUBSTREAM_FPS / 1e3)
        print_row(
            f"Pi 5 model: camera {path.stem}",
            f"{cpu_fractions[-1]:.1%} of the CPU; resampler and detector {detector_ms:.1f} ms",
        )
    worst_first = sorted(cpu_fractions, reverse=True)
    count = sum(sum(worst_first[:count]) <= MAX_CPU_FRACTION for count in range(1, len(cpu_fractions) + 1))
    print_row(
        f"Pi 5 model: {len(cpu_fractions)} cameras",
        f"{sum(cpu_fractions):.0%} of the CPU; any {count} fit in {MAX_CPU_FRACTION:.0%}",
    )


def model_resampling(program: str, substream: Path) -> float:
    """Returns the milliseconds for a pixel of the tensor, with all the memory traffic of a trivial detection."""
    for n in (1, 2):
        measure_command("ffmpeg", "-nostdin", "-y", "-i", substream, "-frames:v", n, "-c:v", "rawvideo", f"raw-{n}.avi")
    # The first run scans GStreamer's plugins, which must not be counted.
    measure_command(*EMULATOR, program, "detect", *TRIVIAL_MODEL, "--size", 32, "raw-1.avi")
    cost, profile = estimate_cost(program, "detect", *TRIVIAL_MODEL, "--size", "640x384", "raw-{n}.avi")
    cycles = sum(count for symbol, count in profile.items() if "preprocess" in symbol)
    assert cycles > 0, f"no symbol of the resampler in {list(profile)}"
    milliseconds = 1e3 * (cycles / CYCLES_PER_SECOND + cost["dram_mb"] * 1e6 / PI_5.dram_bytes_per_second)
    print_row("Pi 5 model: resampling to 640x384", f"{milliseconds:.2f} ms of four cores")
    return milliseconds / (640 * 384)


def model_decoding(program: str, substreams: list[Path]) -> float:
    """Returns the milliseconds to decode a frame and find its motion, over one second of each of `substreams`."""
    keyframe_start = b"\0\0\0\1\x09\x10\0\0\0\1\x67"
    groups = [keyframe_start + path.read_bytes().split(keyframe_start)[3] for path in substreams]
    for n, selection in [(1, groups[-1:]), (2, groups[-1:] + groups)]:
        (SCRATCH / "scenes.h264").write_bytes(b"".join(selection))
        write_mp4(SCRATCH / "scenes.h264", f"scenes-{n}.mp4")
    cost = model_command(program, "detect", "--track", *TRIVIAL_MODEL, "--size", 32, "scenes-{n}.mp4")
    return cost["modelled_ms"] / (len(groups) * SUBSTREAM_FPS)


def model_passthrough(program: str) -> float:
    """Returns the milliseconds to receive and record one second of the main stream, from two live runs."""
    for n in (1, 2):
        shutil.rmtree(SCRATCH / f"recordings-{n}", ignore_errors=True)
    with serve_passthrough_camera() as options:
        cost = model_command(
            program, "run", *options, "--record", "recordings-{n}", "--min-free", 0, "--duration", "{n}9s"
        )
    recorded_bytes = get_video_bytes("recordings-2") - get_video_bytes("recordings-1")
    seconds = recorded_bytes / encode_main_stream().stat().st_size * MAIN_SECONDS
    assert 5 < seconds < 15, f"the second run recorded {seconds:.1f} s more, not 10: the emulator did not keep up"
    return cost["modelled_ms"] / seconds


def write_mp4(substream: Path, name: str) -> Path:
    measure_command("ffmpeg", "-nostdin", "-y", "-r", SUBSTREAM_FPS, "-i", substream, "-c", "copy", name)
    return SCRATCH / name
