"""How well each precision detects: against COCO's labels, and against ONNX Runtime in fp32."""

from pathlib import Path

from detector import YOLO26N
from measure import DATA, PISIGHT, SCRATCH, measure_command, print_row, run_peer_script

LABELLED = DATA / "coco-val128"
EXPECTED = DATA / "expected/yolo26n.jsonl"


def score_precisions() -> None:
    for precision in ("fp32", "half", "int8"):
        # mAP needs even the faintest detections, and the expected ones were made at 0.1.
        mean = float(run_peer_script("score.py", detect_in_images(precision, "0.001"), "--labelled", LABELLED))
        agreement = float(run_peer_script("score.py", detect_in_images(precision, "0.1"), "--expected", EXPECTED))
        print_row(f"accuracy, 640x640, {precision}", f"mAP50-95 {mean:.3f}, agreement {agreement:.3f}")


def detect_in_images(precision: str, confidence: str) -> Path:
    options = ["--json", "--size", "640x640", "--precision", precision, "--confidence", confidence]
    path = SCRATCH / "detections.jsonl"
    path.write_text(measure_command(PISIGHT, "detect", "--model", YOLO26N, *options, LABELLED / "images").stdout)
    return path
