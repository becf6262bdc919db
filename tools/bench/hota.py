"""Scores the people in the lines of `detect --json` against MOTChallenge labels, with TrackEval."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from supervision import Detections
from trackers import ByteTrackTracker
from trackeval.metrics import CLEAR, HOTA

Boxes = list[dict[str, Any]]


def get_edges(boxes: Boxes) -> np.ndarray:
    return np.array([box["box"] for box in boxes], float).reshape(-1, 4)


def compute_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = first[:, None], second[None]
    intersection = np.clip(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(-1)
    return intersection / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - intersection)


def run_bytetrack(frames: list[Boxes], frame_rate: float) -> Iterator[Boxes]:
    tracker = ByteTrackTracker(frame_rate=frame_rate)
    for boxes in frames:
        scores = np.array([box["score"] for box in boxes])
        tracks = tracker.update(Detections(get_edges(boxes), confidence=scores, class_id=np.zeros(len(boxes), int)))
        pairs = zip(tracks.tracker_id, tracks.xyxy, strict=True)
        yield [{"track": track, "box": edges} for track, edges in pairs if track >= 0]


def score_tracks(frames: list[Boxes], labels: np.ndarray, offset: list[float]) -> dict[str, float]:
    """A label's columns are frame (from 1), id, left, top, width, height, and 0 if it is to be ignored."""
    true_ids: dict[int, int] = {}
    track_ids: dict[int, int] = {}
    data: dict[str, Any] = {"gt_ids": [], "tracker_ids": [], "similarity_scores": [], "num_timesteps": len(frames)}
    for number, boxes in enumerate(frames, 1):
        rows = labels[labels[:, 0] == number]
        corners, is_scored = rows[:, 2:4] + offset, rows[:, 6] > 0
        ious = compute_ious(np.c_[corners, corners + rows[:, 4:6]], get_edges(boxes))
        pairs = zip(*linear_sum_assignment(-ious), strict=True)
        ignored = {column for row, column in pairs if ious[row, column] >= 0.5 and not is_scored[row]}
        columns = [column for column in range(len(boxes)) if column not in ignored]
        data["gt_ids"].append(np.array([true_ids.setdefault(it, len(true_ids)) for it in rows[is_scored, 1]], int))
        ids = [track_ids.setdefault(boxes[column]["track"], len(track_ids)) for column in columns]
        data["tracker_ids"].append(np.array(ids, int))
        data["similarity_scores"].append(ious[is_scored][:, columns])
    data.update(num_gt_ids=len(true_ids), num_gt_dets=sum(map(len, data["gt_ids"])))
    data.update(num_tracker_ids=len(track_ids), num_tracker_dets=sum(map(len, data["tracker_ids"])))
    hota, clear = HOTA().eval_sequence(data), CLEAR({"PRINT_CONFIG": False}).eval_sequence(data)
    return {"hota": 100 * hota["HOTA"].mean(), "recall": 100 * clear["CLR_Re"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--offset", nargs=2, type=float, default=[0, 0], help="of the labeled area in the frame")
    parser.add_argument("--bytetrack", type=float, metavar="FPS", help="track bare detections with ByteTrack")
    arguments = parser.parse_args()
    lines = map(json.loads, arguments.lines.read_text().splitlines())
    frames = [[box for box in line["detections"] if box["label"] == "person"] for line in lines]
    if arguments.bytetrack:
        frames = list(run_bytetrack(frames, arguments.bytetrack))
    print(json.dumps(score_tracks(frames, np.loadtxt(arguments.labels, delimiter=","), arguments.offset)))


if __name__ == "__main__":
    main()
