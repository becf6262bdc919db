"""`pisight detect` on videos and images."""

import itertools
import shutil
import statistics
from pathlib import Path

from measure import DATA, MODEL, PROJECT, RIG, SCRATCH, Argument, encode_clip, measure_command, print_row, run_pisight

ROUNDS = 3
STREETS = ["videos/windy-street.mp4", "tracking/square.mp4", "videos/motorway.mp4"]
STREET_FRAME_COUNT = 500
CROP_TO_720P = "scale=1280:720:force_original_aspect_ratio=increase,crop=1280:720"


def encode_street(street: str) -> Path:
    """Returns `street` at 720p and its own rate, repeated or cut to STREET_FRAME_COUNT frames."""
    path = SCRATCH / f"720p-{Path(street).name}"
    options: list[Argument] = ["-vf", CROP_TO_720P, "-frames:v", STREET_FRAME_COUNT, "-an", "-preset", "veryfast"]
    measure_command("ffmpeg", "-nostdin", "-y", "-stream_loop", -1, "-i", DATA / street, *options, path)
    return path


def compare_with_ultralytics() -> None:
    """The programs take turns. Our time is the whole process, start included."""
    script = PROJECT / "tools/bench/ultralytics_peer.py"
    peer: list[Argument] = ["env", "YOLO_OFFLINE=true", RIG / "ultralytics/bin/python", script]
    for street in STREETS:
        video = encode_street(street)
        results: dict[str, list[tuple[float, float]]] = {name: [] for name in ["half", "int8", "onnx", "openvino"]}
        for _, (name, runs) in itertools.product(range(ROUNDS), results.items()):
            if name in ("half", "int8"):
                cost = run_pisight("detect", video, "--track", "--output", "out.mp4", "--precision", name)
                runs.append((STREET_FRAME_COUNT / cost.seconds, cost.peak_mb))
            else:
                cost = measure_command(*peer, name, MODEL, video)
                runs.append((cost.parse_number(r"([\d.]+) fps"), cost.peak_mb))
        rates = {name: statistics.median(fps for fps, _ in runs) for name, runs in results.items()}
        for name, rate in rates.items():
            ratio = rate / max(rates["onnx"], rates["openvino"])
            print_row(f"{street}, tracked, {name}", f"{rate:.1f} fps, {ratio:.2f}x, {results[name][-1][1]:.0f} MB")


def time_videos() -> None:
    for size, frames in [("320x240", 300), ("1280x720", 300), ("1920x1080", 300), ("3840x2160", 100)]:
        video = encode_clip(f"{size}.mp4", size, frames)
        report_rate(f"{size} video, --json", frames, video, "--json")
        report_rate(f"{size} video, --output", frames, video, "--output", "out.mp4")
    for boxes, confidence in [(0, "1"), (300, "0")]:
        arguments: list[Argument] = [
            SCRATCH / "1280x720.mp4",
            "--json",
            "--output",
            "out.mp4",
            "--confidence",
            confidence,
        ]
        report_rate(f"1280x720 video, {boxes} boxes, --json --output", 300, *arguments)


def time_images() -> None:
    photos = sorted((DATA / "coco-val128/images").iterdir())
    starts = [run_pisight("detect", photos[0]).seconds for _ in range(9)]
    print_row("process start to first detection, and exit", f"{statistics.median(starts) * 1e3:.0f} ms")
    for count in [128, 10_000]:
        report_rate(f"{count} images of about 640x480, --json", count, link_images(photos, count), "--json")
    report_rate("128 images of about 640x480, --output", 128, link_images(photos, 128), "--output", "out")
    for size in ["320x240", "3840x2160"]:
        directory = link_images([encode_clip(f"{size}.jpg", size, 1, "noise=alls=6")], 64)
        report_rate(f"64 images of {size}, --json", 64, directory, "--json")
        report_rate(f"64 images of {size}, --output", 64, directory, "--output", "out")


def link_images(originals: list[Path], count: int) -> Path:
    directory = SCRATCH / "images"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for index, original in zip(range(count), itertools.cycle(originals)):
        (directory / f"{index:05}.jpg").symlink_to(original)
    return directory


def report_rate(name: str, frames: int, *arguments: Argument) -> None:
    cost = run_pisight("detect", *arguments)
    each = cost.cpu_seconds / frames * 1e3
    print_row(name, f"{frames / cost.seconds:6.1f} a second, {each:5.1f} ms of CPU each, {cost.peak_mb:4.0f} MB")
