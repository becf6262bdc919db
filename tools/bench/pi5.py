"""The arm64 build on the cost model of a Pi 5. These are estimates, never measurements."""

import functools
import re
import shutil
import statistics
from pathlib import Path

from cost_model import CYCLES_PER_SECOND, EMULATOR, PI_5, Board, estimate_cost
from files import CROP_TO_720P, STREETS
from measure import (
    DATA,
    MODEL,
    PROJECT,
    SCRATCH,
    Argument,
    build_program,
    encode_clip,
    measure_command,
    print_row,
    run_pisight,
)

FPS = 30
PROFILE_LINES = 6
# It replaces the real one where only the other stages are modelled.
TRIVIAL_DETECTOR: list[Argument] = ["--model", PROJECT / "pipeline/src/test_scene/detector.onnx", "--size", 32]


def model_pipeline() -> None:
    """The two branches are modelled apart, since an emulated detection takes half a minute."""
    detect: list[Argument] = [build_program("--bin", "pisight", for_arm=True), "detect", "--threads", 1]
    for n in (1, 2):
        encode_clip(f"pi5-frames-{n}.avi", "1280x720", n)
        # One more second, with its keyframe.
        encode_clip(f"pi5-seconds-{n}.avi", "1280x720", 5 + (n - 1) * FPS)
    # The first run scans GStreamer's plugins, which must not be counted.
    measure_command(*EMULATOR, *detect, *TRIVIAL_DETECTOR, "pi5-frames-1.avi")
    video = model_recording(*detect, *TRIVIAL_DETECTOR, "pi5-seconds-{n}.avi")
    branches = {
        "capture, motion, overlay and x264": video,
        "letterbox, detector and tracker": model_command(*detect, "--model", MODEL, "pi5-frames-{n}.avi"),
    }
    total = {name: sum(branch[name] for branch in branches.values()) for name in video}
    for name, cost in (branches | {"all": total}).items():
        report_cost(f"720p frame, {name}", cost)
    computing, stalled = total["cycles_m"] * 1e6 * FPS / CYCLES_PER_SECOND, total["modelled_ms"] * FPS / 1e3
    print_row("Pi 5 model: share of the CPU at 30 fps", f"{computing:.0%}, or {stalled:.0%} with memory traffic")


def model_streets() -> None:
    """A native run counts the tensors of each size. Their times are interpolated by area between modelled ones."""
    program = build_program("--bin", "pisight", for_arm=True)
    slope, intercept = fit_detector_time(program)
    for street in STREETS:
        scale: list[Argument] = ["-vf", f"{CROP_TO_720P},fps={FPS}"]
        measure_command("ffmpeg", "-nostdin", "-y", "-i", DATA / street, *scale, "-preset", "veryfast", "street.mp4")
        detector_ms = count_detector_ms(SCRATCH / "street.mp4", slope, intercept)
        for n in (1, 2):
            frames: list[Argument] = ["-frames:v", 5 + (n - 1) * FPS, "-c:v", "rawvideo"]
            measure_command("ffmpeg", "-nostdin", "-y", "-i", "street.mp4", *frames, f"street-{n}.avi")
        # The first run scans GStreamer's plugins, which must not be counted.
        measure_command(*EMULATOR, program, "detect", "--threads", 1, *TRIVIAL_DETECTOR, "street-1.avi")
        video_ms = model_recording(program, "detect", "--threads", 1, *TRIVIAL_DETECTOR, "street-{n}.avi")[
            "modelled_ms"
        ]
        parts = f"detector {detector_ms:.1f} ms; capture, motion, overlay and x264 {video_ms:.1f} ms"
        print_row(f"Pi 5 model: {street} at 720p30", f"{(detector_ms + video_ms) * FPS / 1e3:.0%} of the CPU: {parts}")


def model_recording(*command: Argument) -> dict[str, float]:
    """Returns the cost of a frame. Unlike `--output`, `--record` has a live camera's rate control."""
    for n in (1, 2):
        shutil.rmtree(SCRATCH / f"pi5-recordings-{n}", ignore_errors=True)
    cost = model_command(*command, "--record", "pi5-recordings-{n}", "--record-mode", "continuous")
    return {name: figure / FPS for name, figure in cost.items()}


@functools.cache
def fit_detector_time(program: str) -> tuple[float, float]:
    """Returns the milliseconds of an inference for each pixel of its tensor, and for each tensor."""
    bench: list[Argument] = [program, "bench", "--model", MODEL, "--threads", 1, "--plan-for", 4, "--warmup", 0]
    sizes = [(96, 96), (256, 224), (640, 384)]
    times = [model_command(*bench, "--size", f"{w}x{h}", "--iterations", "{n}")["modelled_ms"] for w, h in sizes]
    return statistics.linear_regression([w * h for w, h in sizes], times)


def count_detector_ms(video: Path, slope: float, intercept: float) -> float:
    """Returns the mean for a frame of `video`, from the tensors that a native run uses."""
    run = run_pisight("detect", video, "--track", "--verbose")
    counts = re.findall(r"ran (\d+) times at (\d+)x(\d+)", run.stderr)
    assert counts, f"no tensor sizes in:\n{run.stderr}"
    total_ms = sum(int(count) * (intercept + slope * int(w) * int(h)) for count, w, h in counts)
    return total_ms / run.parse_number(r"(\d+) frames in")


def model_stages() -> None:
    program = build_program("--bench", "stages", for_arm=True)
    for stage in [
        "letterbox from 1080p",
        "overlay of 20 boxes on 1080p",
        "demo overlay of 20 tracks on 720p",
        "demo overlay of 20 tracks on 1080p",
        "1080p to a 1080p RGB565 screen",
        "720p to a 1080p RGB565 screen",
        "720p to a 2160p RGB565 screen",
    ]:
        report_cost(stage, model_command(program, "repeat", stage, "{n}"))


def model_command(*command: Argument, board: Board = PI_5) -> dict[str, float]:
    """What `command` costs more with 2 for {n} than with 1."""
    figures, profile = estimate_cost(*command, board=board)
    for symbol in sorted(profile, key=profile.__getitem__, reverse=True)[:PROFILE_LINES]:
        print(f"{profile[symbol] / 1e6:8.1f} M cycles  {symbol}")
    return figures


def report_cost(name: str, cost: dict[str, float], board: Board = PI_5) -> None:
    work = f"{cost['instructions_m']:.1f} M instructions, {cost['cycles_m']:.1f} M cycles"
    result = f"{work}, {cost['dram_mb']:.1f} MB, {cost['modelled_ms']:.1f} ms of four cores"
    print_row(f"{board.name} model: {name}", result)
