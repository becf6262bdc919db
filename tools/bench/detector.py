"""The detector beside other runtimes, and on the cost models of a Pi 5 and a Pi 4."""

import functools
import json
import shlex
from pathlib import Path
from typing import Any

import pi5
from cost_model import PI_4, PI_5
from measure import DATA, PISIGHT, RIG, SCRATCH, Argument, build_program, measure_command, print_row, run_peer_script

YOLO26N = DATA / "models/yolo26n.onnx"
IMAGE = DATA / "coco-val128/images/000000000139.jpg"
EXPORTS = {"640x640": YOLO26N, "640x384": DATA / "models/yolo26n-384x640.onnx"}
FP32_PEERS = ["onnxruntime", "openvino-f32", "ncnn"]
# Its weights are random, which makes no difference to a peer's time.
EXPORT = """
import shutil, sys, ultralytics
name, side, path = sys.argv[1:]
shutil.move(ultralytics.YOLO(name + ".yaml").export(format="onnx", imgsz=int(side), simplify=False), path)
"""


def compare_with_peers() -> None:
    variants: dict[str, list[Argument]] = {
        "half": [YOLO26N],
        "int8": [compile_calibrated_model()],
        "fp32": [YOLO26N, "--precision", "fp32"],
        "avx2": [YOLO26N, "--kernels", "avx2"],
    }
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        del variants["avx2"]
    for size, export in EXPORTS.items():
        half = []
        for threads in (1, 2):
            commands = [get_bench_command(size, threads, *arguments) for arguments in variants.values()]
            ours, peers = time_with_peers(export, threads, commands, "--int8", DATA / "calibration")
            for name, time in zip(variants, ours, strict=True):
                peer_names = {"fp32": FP32_PEERS, "avx2": ["onnxruntime"]}.get(name, list(peers))
                print_comparison(f"{size}, threads {threads}, {name}", time, {peer: peers[peer] for peer in peer_names})
            half.append(ours[0])
        print_row(f"{size}, two threads against one", f"{half[0] / half[1]:.2f}x")


def compare_other_networks() -> None:
    cases = [(f"{side}x{side}", YOLO26N, export_network("yolo26n", side)) for side in (320, 480, 800, 960, 1280)]
    cases.append(("640x640", DATA / "models/yolo26s-seeded-half.onnx", export_network("yolo26s", 640)))
    three_classes = DATA / "models/yolo26n-3class-480.onnx"
    for size, model, theirs in [*cases, ("480x480", three_classes, three_classes)]:
        (ours,), peers = time_with_peers(theirs, 2, [get_bench_command(size, 2, model)])
        layers = inspect_model(PISIGHT, model, size)["layers"]
        multiplies = sum(layer["multiplies"] for layer in layers if not layer["gated"])
        print_comparison(f"{model.stem}, {size}, {multiplies / ours / 1e6:.0f} G multiply-adds/s", ours, peers)


def report_arenas() -> None:
    for name, model in (("half", YOLO26N), ("int8", compile_calibrated_model())):
        print_row(
            f"arena, 640x640, four threads, {name}", f"{inspect_model(PISIGHT, model, '640x640')['arena_bytes']} bytes"
        )


def model_detector() -> None:
    """The plan for four workers runs on one thread, and its imbalance is added."""
    program = build_program("--bin", "pisight", for_arm=True)
    models = {"half": YOLO26N, "int8": compile_calibrated_model()}
    cases = [(PI_5, size, name) for name in models for size in EXPORTS]
    cases += [(PI_5, size, "half") for size in ("256x256", "160x160")] + [(PI_4, "640x384", name) for name in models]
    for board, size, name in cases:
        plan = inspect_model(program, models[name], size, *board.get_emulator())
        options: list[Argument] = ["--plan-for", 4, "--warmup", 0, "--iterations", "{n}"]
        cost = pi5.model_command(program, *get_bench_command(size, 1, models[name])[1:], *options, board=board)
        cost["modelled_ms"] += plan["imbalance"] * cost["cycles_m"] * 1e9 / board.cycles_per_second
        pi5.report_cost(f"detector, {size}, {name}", cost, board)
        if board == PI_5:
            refills = f"L1 {cost['l1_mb']} MB, L2 {cost['l2_mb']} MB"
            print_row("    its cache refills", f"{refills}; {cost['unhidden_ms']} ms if prefetching hides none")
        shares = f"imbalance {plan['imbalance']:.1%}, repeated work {plan['repeated_work']:.1%}"
        print_row("    its plan", f"arena {plan['arena_bytes']} bytes, {shares}")


def get_bench_command(size: str, threads: int, *model_and_options: Argument) -> list[Argument]:
    return [
        PISIGHT,
        "bench",
        "--json",
        "--input",
        IMAGE,
        "--size",
        size,
        "--threads",
        threads,
        "--model",
        *model_and_options,
    ]


def inspect_model(program: Argument, model: Path, size: str, *runner: Argument) -> dict[str, Any]:
    return json.loads(
        measure_command(*runner, program, "inspect", "--json", "--threads", 4, "--size", size, "--model", model).stdout
    )


def time_with_peers(
    export: Path, threads: int, commands: list[list[Argument]], *options: Argument
) -> tuple[list[float], dict[str, float]]:
    """Median milliseconds of our commands and of each peer, which all take turns."""
    ours = [f"--ours={shlex.join(map(str, command))}" for command in commands]
    times = json.loads(run_peer_script("peers.py", export, "--threads", threads, *ours, *options))
    return times["ours"], times["peers"]


def print_comparison(name: str, ours: float, peers: dict[str, float]) -> None:
    best = min(peers, key=peers.__getitem__)
    print_row(name, f"{ours:.2f} ms; {best} {peers[best]:.2f} ms; {peers[best] / ours:.2f}x")


@functools.cache
def compile_calibrated_model() -> Path:
    """Made anew in each run, so that a change to the calibration is measured."""
    path = SCRATCH / "yolo26n.pisight"
    measure_command(PISIGHT, "compile", "--model", YOLO26N, "--calibrate", DATA / "calibration", "--output", path)
    return path


def export_network(network: str, side: int) -> Path:
    path = SCRATCH / f"{network}-{side}.onnx"
    if not path.exists():
        measure_command("env", "YOLO_OFFLINE=true", RIG / "ultralytics/bin/python", "-c", EXPORT, network, side, path)
    return path
