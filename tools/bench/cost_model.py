"""Estimates what one iteration of an arm64 program costs on a Pi 5 or a Pi 4.

The program runs twice under QEMU, with 1 and with 2 for {n} in its arguments, and the difference is one
iteration. llvm-mca costs each executed block as a loop, and memory traffic is counted behind the shared cache.
The estimate assumes four evenly loaded cores, and no overlap of computing with memory traffic.
It also assumes that prefetching hides the misses of a core's own caches; `unhidden_ms` is the time if it hides none.
"""

import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from measure import RIG, Argument, measure_command

SYSROOT = RIG / "sysroot"


@dataclass(frozen=True)
class Board:
    name: str
    qemu_cpu: str
    llvm_cpu: str
    dispatch_width: int
    shared_cache_bytes: int
    # Of all four cores.
    cycles_per_second: float
    dram_bytes_per_second: float

    def get_emulator(self) -> list[Argument]:
        return [
            "env",
            # GStreamer cannot start its plugin scanner from inside the emulator.
            "GST_REGISTRY_FORK=no",
            f"GST_REGISTRY={SYSROOT}.gst-registry",
            f"GST_PLUGIN_SYSTEM_PATH={SYSROOT}/usr/lib/aarch64-linux-gnu/gstreamer-1.0",
            *("qemu-aarch64", "-cpu", self.qemu_cpu, "-L", SYSROOT),
        ]


# The Neoverse N1 has the Cortex-A76's pipeline, and LLVM's own "cortex-a76" is a model of the A57.
# The bandwidth is fitted so that ncnn lands on its published 67 ms for YOLO26n.
PI_5 = Board("Pi 5", "cortex-a76", "neoverse-n1", 4, 2 << 20, 4 * 2.4e9, 12e9)
PI_4 = Board("Pi 4", "cortex-a72", "cortex-a72", 3, 1 << 20, 4 * 1.8e9, 4e9)
EMULATOR = PI_5.get_emulator()
CYCLES_PER_SECOND = PI_5.cycles_per_second
# Assumed rates at which one core of a Pi 5 refills its L1 and its L2.
L1_REFILL_BYTES_PER_CYCLE = 32
L2_REFILL_BYTES_PER_CYCLE = 10
LOOPS = 100

# Instruction words in hexadecimal. Unlike addresses, they are the same in both runs.
Block = tuple[str, ...]


@dataclass
class Trace:
    """What the second run did more than the first."""

    executions: Counter[Block] = field(default_factory=Counter)
    symbols: dict[Block, str] = field(default_factory=dict)
    # The bytes that miss or are written back from L1, L2 and L3.
    traffic: list[int] = field(default_factory=lambda: [0, 0, 0])


def estimate_cost(*command: Argument, board: Board = PI_5) -> tuple[dict[str, float], dict[str, float]]:
    """The figures of one iteration, and its cycles in each function."""
    trace = trace_one_iteration(board, *command)
    executed = {block: count * len(block) for block, count in trace.executions.items()}
    instructions = sum(count for count in executed.values() if count > 0)
    noise = -sum(count for count in executed.values() if count < 0)
    assert noise <= instructions / 100, "the runs differ in more than one iteration: is a second thread spinning?"
    hot = [block for block, count in executed.items() if count > instructions / 1e6]
    profile: dict[str, float] = defaultdict(float)
    for block, each in zip(hot, estimate_block_cycles(board, hot), strict=True):
        profile[trace.symbols[block]] += each * trace.executions[block]
    cycles = sum(profile.values())
    l1_bytes, l2_bytes, dram_bytes = trace.traffic
    seconds = cycles / board.cycles_per_second + dram_bytes / board.dram_bytes_per_second
    refill_cycles = l1_bytes / L1_REFILL_BYTES_PER_CYCLE + l2_bytes / L2_REFILL_BYTES_PER_CYCLE
    figures = {
        "instructions_m": instructions / 1e6,
        "cycles_m": cycles / 1e6,
        "l1_mb": l1_bytes / 1e6,
        "l2_mb": l2_bytes / 1e6,
        "dram_mb": dram_bytes / 1e6,
        "modelled_ms": 1e3 * seconds,
        "unhidden_ms": 1e3 * (seconds + refill_cycles / board.cycles_per_second),
    }
    return {name: round(figure, 1) for name, figure in figures.items()}, profile


def trace_one_iteration(board: Board, *command: Argument) -> Trace:
    trace = Trace()
    with tempfile.TemporaryDirectory() as directory:
        plugin, output = Path(directory, "trace.so"), Path(directory, "trace")
        source = Path(__file__).resolve().with_name("a76_trace.c")
        measure_command(
            "gcc", "-O2", "-shared", "-fPIC", f"-DSHARED_BYTES={board.shared_cache_bytes}", source, "-o", plugin
        )
        for n, sign in (("1", -1), ("2", 1)):
            words = [str(word).replace("{n}", n) for word in command]
            # The plugin's counters are not atomic, so the threads take turns on one core.
            measure_command("taskset", 1, *board.get_emulator(), "-plugin", f"{plugin},out={output}", *words)
            traffic, *lines = output.read_text().splitlines()
            for level, count in enumerate(traffic.split()):
                trace.traffic[level] += sign * int(count)
            for line in lines:
                count, symbol, code = line.split("\t")
                block = tuple(code.split())
                trace.executions[block] += sign * int(count)
                trace.symbols[block] = symbol
    return trace


def estimate_block_cycles(board: Board, blocks: list[Block]) -> list[float]:
    assembly = disassemble(board, sorted({word for block in blocks for word in block}))
    bodies = ("\n".join(assembly[word] for word in block) for block in blocks)
    regions = "".join(f"# LLVM-MCA-BEGIN\n{body}\n# LLVM-MCA-END\n" for body in bodies)
    machine = ["-mtriple=aarch64", f"-mcpu={board.llvm_cpu}", f"-dispatch={board.dispatch_width}"]
    machine.append("-skip-unsupported-instructions=lack-sched")
    report = run_filter(regions, "llvm-mca-19", *machine, f"-iterations={LOOPS}", "-all-views=false", "-summary-view")
    return [int(cycles) / LOOPS for cycles in re.findall(r"Total Cycles: +(\d+)", report)]


def disassemble(board: Board, words: list[str]) -> dict[str, str]:
    encoded = "\n".join(" ".join(map(hex, bytes.fromhex(word)[::-1])) for word in words)
    listing = run_filter(encoded, "llvm-mc-19", "--disassemble", "-triple=aarch64", f"-mcpu={board.llvm_cpu}")
    lines = [line.strip() for line in listing.splitlines() if line.strip() != ".text"]
    # llvm-mca charges 100 cycles for a call, so it is costed as a branch.
    lines = ["b ." if re.match(r"(bl|blr|svc|ret)\b", line) else line for line in lines]
    return dict(zip(words, lines, strict=True))


def run_filter(text: str, *command: str) -> str:
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
