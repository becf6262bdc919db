"""Scores the output of `pisight detect --json` against labels, or against other detections.

It needs the packages in requirements.txt. Its last line is the score.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import cv2
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

CLASSES = 80
# A detection from this score up needs a counterpart: one of its class, this close in score and in position.
CONFIDENT = 0.4
SCORE_TOLERANCE = 0.1
MIN_IOU = 0.85

# In COCO's form, where a bbox is the left, top, width and height.
Box = dict[str, Any]
BoxesByImage = dict[str, list[Box]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detections", type=Path)
    against = parser.add_mutually_exclusive_group(required=True)
    against.add_argument("--labelled", type=Path, help="give mAP50-95 on this directory of images/ and YOLO labels/")
    against.add_argument("--expected", type=Path, help="give the agreement with these detections")
    arguments = parser.parse_args()

    actual = read_detections(arguments.detections)
    if arguments.labelled:
        print(compute_mean_average_precision(actual, read_labels(arguments.labelled)))
    else:
        print(compute_agreement(actual, read_detections(arguments.expected)))


def read_detections(path: Path) -> BoxesByImage:
    def parse_box(detection: dict[str, Any]) -> Box:
        left, top, right, bottom = detection["box"]
        bbox = [left, top, right - left, bottom - top]
        return {"category_id": detection["class"], "score": detection["score"], "bbox": bbox}

    records = map(json.loads, path.read_text().splitlines())
    return {Path(record["source"]).name: list(map(parse_box, record["detections"])) for record in records}


def read_labels(directory: Path) -> BoxesByImage:
    labels: BoxesByImage = {}
    for image in sorted((directory / "images").iterdir()):
        height, width = cv2.imread(str(image)).shape[:2]
        path = directory / f"labels/{image.stem}.txt"
        labels[image.name] = boxes = []
        # An image of no objects has no file.
        for line in path.read_text().splitlines() if path.exists() else []:
            category, x, y, box_width, box_height = map(float, line.split())
            bbox = [(x - box_width / 2) * width, (y - box_height / 2) * height, box_width * width, box_height * height]
            boxes.append({"category_id": int(category), "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0})
    return labels


def compute_mean_average_precision(actual: BoxesByImage, labels: BoxesByImage) -> float:
    ids = {name: number for number, name in enumerate(labels, 1)}

    def create_annotations(images: BoxesByImage) -> list[Box]:
        boxes = [box | {"image_id": ids[name]} for name in images for box in images[name]]
        # To pycocotools an id of 0 means no match.
        return [box | {"id": number} for number, box in enumerate(boxes, 1)]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in ids.values()],
        "categories": [{"id": number} for number in range(CLASSES)],
        "annotations": create_annotations(labels),
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(create_annotations(actual)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def compute_agreement(actual: BoxesByImage, expected: BoxesByImage) -> float:
    """The fraction of confident detections, on either side, that the other side has too."""
    results = [
        any(is_match(box, other) for other in others[name])
        for one, others in ((actual, expected), (expected, actual))
        for name in actual
        for box in one[name]
        if box["score"] >= CONFIDENT
    ]
    return sum(results) / len(results)


def is_match(box: Box, other: Box) -> bool:
    return (
        box["category_id"] == other["category_id"]
        and abs(box["score"] - other["score"]) <= SCORE_TOLERANCE
        and mask.iou([box["bbox"]], [other["bbox"]], [False]).item() >= MIN_IOU
    )


if __name__ == "__main__":
    main()
