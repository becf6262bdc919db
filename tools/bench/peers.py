"""Times pisight and other runtimes in turns, so that a drift in the machine's speed hits all alike.

It needs the packages in requirements.txt. Its last line is JSON: the median milliseconds of each.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import time
from pathlib import Path

import runtimes

ROUNDS = 5
WARMUP = 3
ITERATIONS = 12
# Lets the spinning workers of the previous turn go to sleep.
PAUSE_SECONDS = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="an ONNX export by Ultralytics")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--int8", type=Path, help="also time OpenVINO in int8, calibrated on this directory")
    parser.add_argument("--ours", action="append", default=[], help="a `pisight bench --json` command")
    arguments = parser.parse_args()

    peers = runtimes.load_all(arguments.export, arguments.threads, arguments.int8)
    ours: list[list[float]] = [[] for _ in arguments.ours]
    theirs: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(ROUNDS):
        for times, command in zip(ours, arguments.ours, strict=True):
            times.append(time_pisight(command))
        for name, infer in peers.items():
            theirs[name] += time_peer(infer)
    medians = {name: compute_median(times) for name, times in theirs.items()}
    print(json.dumps({"ours": [compute_median(times) for times in ours], "peers": medians}))


def time_pisight(command: str) -> float:
    time.sleep(PAUSE_SECONDS)
    words = [*shlex.split(command), f"--iterations={ITERATIONS}", f"--warmup={WARMUP}"]
    return json.loads(subprocess.check_output(words))["inference_ms"]


def time_peer(infer: runtimes.Inference) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    times = []
    for _ in range(WARMUP + ITERATIONS):
        start = time.perf_counter()
        infer()
        times.append((time.perf_counter() - start) * 1e3)
    return times[WARMUP:]


def compute_median(times: list[float]) -> float:
    return round(statistics.median(times), 2)


if __name__ == "__main__":
    main()
