"""Benchmarks pisight through its command line. `make bench` runs it."""

import argparse
import os

import accuracy
import cameras
import detector
import events
import files
import live
import pi5
import stages
import tracking
import web
from measure import SCRATCH

BENCHMARKS = {
    "peers": detector.compare_with_peers,
    "networks": detector.compare_other_networks,
    "arenas": detector.report_arenas,
    "accuracy": accuracy.score_precisions,
    "pi5-detector": detector.model_detector,
    "tracking": tracking.compare_labeled_clips,
    "distant": tracking.compare_distant_clips,
    "quiet": tracking.compare_quiet_clips,
    "ultralytics": files.compare_with_ultralytics,
    "videos": files.time_videos,
    "images": files.time_images,
    "outputs": live.measure_outputs,
    "rtsp": live.measure_rtsp_latency,
    "web": web.measure_web_page,
    "detections": web.measure_detection_delay,
    "passthrough": cameras.measure_passthrough,
    "cameras": cameras.measure_memory,
    "stages": stages.time_stages,
    "events": events.time_events,
    "screen": stages.measure_screen_latency,
    "pi5": pi5.model_pipeline,
    "pi5-streets": pi5.model_streets,
    "pi5-cameras": cameras.model_cameras,
    "pi5-stages": pi5.model_stages,
    "pi5-tracking": events.model_tracking,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    os.environ["PISIGHT_OFFLINE"] = "1"
    SCRATCH.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().only:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
