"""Helpers of the end-to-end benchmarks: their inputs, and the time and memory of a process."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TARGET = PROJECT / os.environ.get("CARGO_TARGET_DIR", "target")
PISIGHT = TARGET / "release/pisight"
DATA = PROJECT / os.environ.get("PISIGHT_TEST_DATA", "../shared/data")
RIG = Path(os.environ.get("RIG", Path.home() / ".cache/pisight-rig"))
MODEL = DATA / "models/yolo26n-384x640.onnx"
FOOTAGE = DATA / "videos/six-visitors.mp4"
# Inputs are made once, and outputs are overwritten.
SCRATCH = TARGET / "bench"
# The duration of each live run.
SECONDS = int(os.environ.get("BENCH_SECONDS", "20"))
# The footage is of an empty room until then.
FIRST_VISITOR_SECONDS = 5

Argument = str | int | Path


@dataclass
class Cost:
    """A finished process."""

    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: str
    stderr: str

    def parse_number(self, pattern: str) -> float:
        """Returns the number that `pattern` captures in the process's output."""
        match = re.search(pattern, self.stdout + self.stderr)
        assert match, f"no {pattern} in:\n{self.stderr}"
        return float(match[1])


def measure_command(*command: Argument) -> Cost:
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        tempfile.NamedTemporaryFile("r") as peak_kib,
    ):
        # A child's peak memory starts at its parent's, so the parent must be smaller than this script.
        arguments = ["time", "--quiet", "--format=%M", f"--output={peak_kib.name}", *map(str, command)]
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=stdout, stderr=stderr, cwd=SCRATCH)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        assert status == 0, f"{command} failed:\n{stderr.read()}"
        peak_mb = int(peak_kib.read()) * 1024 / 1e6
        return Cost(seconds, usage.ru_utime + usage.ru_stime, peak_mb, stdout.read(), stderr.read())


def run_pisight(command: str, *arguments: Argument) -> Cost:
    return measure_command(PISIGHT, command, "--model", MODEL, *arguments)


def run_peer_script(script: str, *arguments: Argument) -> str:
    """Runs a script of this directory with the packages in requirements.txt, which print lines of their own."""
    run = measure_command(RIG / "peers/bin/python", PROJECT / "tools/bench" / script, *arguments)
    return run.stdout.splitlines()[-1]


@contextmanager
def start_background(*command: Argument) -> Iterator[subprocess.Popen[bytes]]:
    """Yields a process whose standard output is a pipe, and terminates it afterward."""
    arguments = list(map(str, command))
    with subprocess.Popen(arguments, cwd=SCRATCH, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_cpu_seconds(pid: int) -> float:
    """Returns the user and system time of a running process, from its CPU-time clock."""
    return time.clock_gettime(~pid << 3 | 2)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def encode_clip(name: str, size: str, frame_count: int, *filters: str) -> Path:
    """Encodes the footage at 30 fps, in the format that `name` implies. An AVI is not compressed."""
    path = SCRATCH / name
    if not path.exists():
        graph = ",".join([f"scale={size}:out_color_matrix=bt709", "setpts=N/30/TB", *filters])
        temporary_path = path.with_stem("partial")
        options: list[Argument] = ["-ss", FIRST_VISITOR_SECONDS, "-i", FOOTAGE, "-vf", graph, "-r", 30]
        options += ["-frames:v", frame_count, "-colorspace", "bt709", "-preset", "veryfast", "-q:v", 3]
        options += ["-c:v", "rawvideo"] if path.suffix == ".avi" else []
        measure_command("ffmpeg", "-nostdin", "-y", *options, temporary_path)
        temporary_path.rename(path)
    return path


def build_program(*target: str, for_arm: bool = False) -> str:
    """Builds one program of the workspace, and returns its path."""
    prefix = ["env", f"CARGO_TARGET_DIR={TARGET}/arm", "tools/for-arm.sh"] if for_arm else []
    cargo = ["cargo", "build", "--quiet", "--release", "--workspace", "--locked", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output([*prefix, *cargo, *target], cwd=PROJECT).splitlines())
    return next(it["executable"] for it in messages if it.get("executable") and it["target"]["name"] == target[-1])


def print_row(name: str, result: str) -> None:
    print(f"{name:<58} {result}", flush=True)
