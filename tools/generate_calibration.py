#!/usr/bin/env python3
"""Generates the built-in int8 calibration of the stock YOLO26n.

It calibrates with `pisight compile`, and keeps the statistics of that file with a fingerprint of its weights.
inference/src/calibration/built_in.rs describes the result.
"""

import argparse
import json
import struct
import subprocess
import tempfile
from pathlib import Path

OUTPUT = Path(__file__).resolve().parents[1] / "inference/src/calibration/yolo26n.bin"
HEADER_BYTES = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pisight", type=Path, help="the program")
    parser.add_argument("model", type=Path, help="an ONNX export of the stock YOLO26n")
    parser.add_argument("images", type=Path, help="a directory of varied photographs")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        compiled = Path(directory, "calibrated.pisight")
        options = ["--model", arguments.model, "--calibrate", arguments.images, "--output", compiled]
        subprocess.run([arguments.pisight, "compile", *options], check=True)
        OUTPUT.write_bytes(encode_table(read_tensors(compiled)))


def read_tensors(path: Path) -> dict[str, bytes]:
    """The safetensors body of a compiled model file."""
    body = path.read_bytes()[HEADER_BYTES:]
    data_start = 8 + int.from_bytes(body[:8], "little")
    index, data = json.loads(body[8:data_start]), body[data_start:]
    return {name: data[slice(*entry["data_offsets"])] for name, entry in index.items()}


def encode_table(tensors: dict[str, bytes]) -> bytes:
    def decode_tensor(name: str, code: str) -> list[float]:
        return [value for (value,) in struct.iter_unpack(f"<{code}", tensors[name])]

    values = []
    for node in range(len(json.loads(tensors["description"])["graph"]["nodes"])):
        values += decode_tensor(f"{node}.ranges", "f")
        if f"{node}.weights" in tensors:
            weights, biases = decode_tensor(f"{node}.weights", "e"), decode_tensor(f"{node}.bias", "f")
            row_length = len(weights) // len(biases)
            for channel, bias in enumerate(biases):
                values += [sum(weights[channel * row_length : (channel + 1) * row_length]), bias]
    return struct.pack(f"<{len(values)}e", *values)


if __name__ == "__main__":
    main()
