"""Tracking, the motion check and a large archive, through pipeline/benches/events.rs."""

from cost_model import PI_5
from measure import build_program, measure_command, print_row
from pi5 import model_command

CORE_COUNT = 4
FRAME_COUNT = 1000


def time_events() -> None:
    print(measure_command(build_program("--bench", "events")).stdout, end="")


def model_tracking() -> None:
    """One iteration is 1,000 frames, so that periodic work is included. It runs on one core."""
    cost = model_command(build_program("--bench", "events", for_arm=True), "repeat", "{n}")
    seconds = CORE_COUNT * 1e6 * cost["cycles_m"] / PI_5.cycles_per_second
    seconds += 1e6 * cost["dram_mb"] / PI_5.dram_bytes_per_second
    print_row("Pi 5 model: tracking and events of 20 boxes", f"{1e3 * seconds / FRAME_COUNT:.3f} ms of one core")
