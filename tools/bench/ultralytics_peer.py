"""Times Ultralytics' tracking of a video. Arguments: `onnx` or `openvino`, an ONNX export, and the video.

It is the peer's best case: importing, loading the model and a first prediction are not timed.
"""

import json
import sys
import time
from pathlib import Path

import numpy
import onnx
import openvino
import ultralytics


def convert_to_openvino(export: Path) -> Path:
    """Returns a directory in the layout of Ultralytics' own OpenVINO export."""
    directory = Path(f"{export.stem}_openvino_model")
    directory.mkdir(exist_ok=True)
    openvino.save_model(openvino.convert_model(export), directory / "model.xml", compress_to_fp16=False)
    metadata = {entry.key: entry.value for entry in onnx.load(export).metadata_props}
    (directory / "metadata.yaml").write_text(json.dumps(metadata))
    return directory


def main() -> None:
    backend, export, video = sys.argv[1:]
    model = ultralytics.YOLO(convert_to_openvino(Path(export)) if backend == "openvino" else export, task="detect")
    options = {"imgsz": (384, 640), "verbose": False, "project": str(Path.cwd()), "exist_ok": True}
    model.predict(numpy.zeros((720, 1280, 3), numpy.uint8), **options)
    start = time.perf_counter()
    frame_count = sum(1 for _ in model.track(video, save=True, stream=True, tracker="bytetrack.yaml", **options))
    print(frame_count / (time.perf_counter() - start), "fps")


if __name__ == "__main__":
    main()
