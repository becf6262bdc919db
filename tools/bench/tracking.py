"""ROI packing against full frames, and the tracker against ByteTrack."""

import json
from pathlib import Path

from measure import DATA, PISIGHT, SCRATCH, Argument, Cost, measure_command, print_row, run_peer_script

FRAME_RATES = {"campus": 7, "square": 25, "shops": 30}
# Each frame size, with the position of `campus` in it.
DISTANT_LAYOUTS = {"1920:1080": (1000, 400), "3840:2160": (2000, 1000)}


def compare_labeled_clips() -> None:
    for name, frame_rate in FRAME_RATES.items():
        video = DATA / f"tracking/{name}.mp4"
        compare_scores(name, video, name)
        detections = run_detect(video, "--confidence", "0.1")
        print_row(f"{name}, ByteTrack on full frames", format_scores(detections, name, "--bytetrack", frame_rate))


def compare_distant_clips() -> None:
    for size, (x, y) in DISTANT_LAYOUTS.items():
        video = SCRATCH / f"campus-{x}-{y}.mp4"
        inputs: list[Argument] = ["-i", DATA / "tracking/campus.mp4"]
        inputs += ["-stream_loop", "-1", "-i", DATA / "videos/windy-street.mp4"]
        graph = f"[0]pad={size}:{x}:{y}:0x5a645a[scene];[1]fps=7,crop=720:300:0:0[tree];[scene][tree]overlay=shortest=1"
        measure_command(
            "ffmpeg", "-nostdin", "-y", *inputs, "-filter_complex", graph, "-preset", "veryfast", "-crf", 20, video
        )
        compare_scores(f"campus in {size.replace(':', 'x')}", video, "campus", "--offset", x, y)


def compare_quiet_clips() -> None:
    for name in ["six-visitors", "night-visitor", "windy-street"]:
        video = DATA / f"videos/{name}.mp4"
        full, packed = run_detect(video, "--track", "--no-motion-check"), run_detect(video, "--track")
        print_row(f"{name}, ROI packing", format_saving(full, packed))


def compare_scores(title: str, video: Path, labels: str, *options: Argument) -> None:
    full, packed = run_detect(video, "--track", "--no-motion-check"), run_detect(video, "--track")
    print_row(f"{title}, full frames", format_scores(full, labels, *options))
    print_row(f"{title}, ROI packing", f"{format_scores(packed, labels, *options)}, {format_saving(full, packed)}")


def run_detect(video: Path, *options: Argument) -> Cost:
    detector: list[Argument] = ["--model", DATA / "models/yolo26n.onnx", "--kernels", "avx2", "--threads", 1]
    return measure_command(PISIGHT, "detect", video, "--json", *detector, *options)


def format_saving(full: Cost, packed: Cost) -> str:
    return f"{packed.cpu_seconds:.1f} s of CPU, {full.cpu_seconds / packed.cpu_seconds:.1f} times less"


def format_scores(run: Cost, labels: str, *options: Argument) -> str:
    (SCRATCH / "tracks.jsonl").write_text(run.stdout)
    scores = json.loads(run_peer_script("hota.py", "tracks.jsonl", DATA / f"tracking/{labels}.txt", *options))
    return f"recall {scores['recall']:.1f}, HOTA {scores['hota']:.1f}"
