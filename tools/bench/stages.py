"""What the command line cannot reach alone, through pipeline/benches/stages.rs."""

from measure import MODEL, SECONDS, build_program, measure_command


def time_stages() -> None:
    print(measure_command(build_program("--bench", "stages")).stdout, end="")


def measure_screen_latency() -> None:
    print(measure_command(build_program("--bench", "stages"), "screen", MODEL, SECONDS).stdout, end="")
