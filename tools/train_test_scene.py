#!/usr/bin/env python3
"""Trains the built-in detector on frames of the test scene, and exports it in YOLO26's form.

    pip install torch onnx numpy
    cargo build --release --example scene_samples
    tools/train_test_scene.py

It takes about ten minutes on one core. Run it again whenever the scene's drawing changes.
To fine-tune an export instead, give it as --initial-model, with a --learning-rate of 0.001 to 0.005.
"""

import argparse
import io
import json
import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

ROOT = Path(__file__).resolve().parent.parent
NAMES = ["person", "car", "bird", "ball"]
EXPORT_HEIGHT, EXPORT_WIDTH = 192, 320
BATCH = 8
LEVELS = [8, 16]
# The stride that detects each class. An anchor has one box, and people walk in front of cars.
CLASS_STRIDES = torch.tensor([8, 16, 8, 8])
# Frame width and height, detector size, and the number of frames.
VIEWS = [
    (1280, 720, 320, 640),
    (640, 480, 320, 400),
    (640, 360, 320, 320),
    (320, 240, 320, 240),
    (1920, 1080, 256, 120),
    (1280, 720, 480, 120),
    (1280, 720, 640, 56),
]
# Atlases, as ROI packing makes them, are cropped from frames of this view.
ATLAS_VIEW = (1280, 720, 1280, 400)
ATLAS_COUNT, ATLAS_SIDE, MIN_ROI_SIDE = 14000, 128, 36
PADDING = 114 / 255
# Pixels by which a truncated object's box extends past the edge of its ROI or frame. pisight takes
# a box that ends short of the edge for a complete object, and would start a second track on it.
TRUNCATION_MARGIN = 3.0
# Its limit as a fraction of the box's side, since pisight discards a box that is 20% outside its ROI.
MAX_RELATIVE_MARGIN = 0.1
# The visible fractions of an object from which its box, and its class, are learned.
MIN_BOX_VISIBILITY, MIN_CLASS_VISIBILITY = 0.1, 0.3
# An anchor's class target rises from 0 to 1 between these IoUs of its predicted box.
MIN_IOU, FULL_SCORE_IOU = 0.5, 0.75

# An image, and the boxes, classes and visible fractions of its objects.
LabeledImage = tuple[Tensor, Tensor, Tensor, Tensor]


class Conv(nn.Module):
    """Convolution, batch normalization and SiLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.norm(self.conv(x)))


class Split(nn.Module):
    """Half the channels go through a residual pair of convolutions, as in YOLO's C3k2."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.half_width = half = outputs // 2
        self.first, self.last = Conv(inputs, outputs), Conv(3 * half, outputs)
        self.pair = nn.Sequential(Conv(half, half, 3), Conv(half, half, 3))

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.first(x).split(self.half_width, 1)
        return self.last.forward(torch.cat([a, b, b + self.pair(b)], 1))


class Context(nn.Module):
    """A max-pool, then two-headed attention with a positional convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.qkv = Conv(2 * width, width), nn.Conv2d(width, 2 * width, 1)
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.project = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mix(torch.cat([x, functional.max_pool2d(x, 5, 1, 2)], 1))
        shape = [int(extent) for extent in x.shape]
        keys = shape[1] // 4
        q, k, v = self.qkv(x).reshape(shape[0], 2, 4 * keys, -1).split([keys, keys, 2 * keys], 2)
        weights = (q.transpose(2, 3) @ k * keys**-0.5).softmax(-1)
        attended = (v @ weights.transpose(2, 3)).reshape(shape) + self.position(v.reshape(shape))
        return x + self.project(attended)


class Network(nn.Module):
    """Gives four distances and the class logits for each anchor, as [batch, rows, anchors]."""

    def __init__(self) -> None:
        super().__init__()
        self.to8 = nn.Sequential(Conv(3, 8, 3, 2), Conv(8, 16, 3, 2), Conv(16, 32, 3, 2), Split(32, 32))
        self.to16 = Conv(32, 32, 3, 2)
        self.to32 = nn.Sequential(Conv(32, 32, 3, 2), Context(32))
        self.up16, self.up8 = Split(64, 32), Split(64, 32)
        self.boxes = nn.ModuleList(nn.Sequential(Conv(32, 16, 3), nn.Conv2d(16, 4, 1)) for _ in LEVELS)
        logits = [nn.Conv2d(16, len(NAMES), 1) for _ in LEVELS]
        self.classes = nn.ModuleList(nn.Sequential(Conv(32, 16), last) for last in logits)
        for last in logits:
            assert last.bias is not None
            nn.init.constant_(last.bias, -5.0)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.to8(x)
        coarse = self.to16(fine)
        coarse = self.up16(torch.cat([upsample(self.to32(coarse)), coarse], 1))
        maps = [self.up8(torch.cat([upsample(coarse), fine], 1)), coarse]
        boxes, classes = (
            torch.cat([branch(level).flatten(2) for branch, level in zip(head, maps, strict=True)], 2)
            for head in (self.boxes, self.classes)
        )
        return boxes, classes


class Decoded(nn.Module):
    """Adds YOLO26's dense tail: box centers and sizes in pixels, then scores."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        centers, strides = create_anchors(EXPORT_HEIGHT, EXPORT_WIDTH)
        self.centers, self.strides = (centers.T / strides)[None], strides[None]

    def forward(self, x: Tensor) -> Tensor:
        distances, logits = self.network(x)
        near, far = self.centers - distances[:, :2], self.centers + distances[:, 2:]
        boxes = torch.cat([(near + far) / 2, far - near], 1) * self.strides
        return torch.cat([boxes, logits.sigmoid()], 1)


def upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


def create_anchors(height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each anchor's center in pixels, and its stride."""
    anchors = torch.tensor(
        [
            (x + stride / 2, y + stride / 2, stride)
            for stride in LEVELS
            for y in range(0, height, stride)
            for x in range(0, width, stride)
        ]
    )
    return anchors[:, :2], anchors[:, 2]


def compute_targets(boxes: Tensor, classes: Tensor, visibility: Tensor, centers: Tensor, strides: Tensor) -> Tensor:
    """For each anchor: distances to the nearest box, whether to learn them, and class targets.

    Boxes are learned further from their center than classes, so that an anchor with a middling
    score still gives a box that suppression merges with the best one.
    """
    if len(boxes) == 0:
        return torch.zeros(5 + len(NAMES), len(centers))
    offsets = (centers[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2).abs().amax(2)
    offsets[strides[:, None] != CLASS_STRIDES[classes]] = torch.inf
    grid_distances, nearest = (offsets / strides[:, None]).min(1)
    box = boxes[nearest]
    distances = torch.cat([centers - box[:, :2], box[:, 2:] - centers], 1) / strides[:, None]
    is_positive = (grid_distances < 0.7) & (visibility[nearest] > MIN_CLASS_VISIBILITY)
    scores = functional.one_hot(classes[nearest], len(NAMES)) * is_positive[:, None]
    return torch.cat([distances, (grid_distances < 1.2)[:, None], scores], 1).T


def extend_truncated_edges(boxes: Tensor, limits: Tensor) -> Tensor:
    """Moves each edge that is at the rectangle `limits` outward by up to TRUNCATION_MARGIN."""
    margins = (MAX_RELATIVE_MARGIN * (boxes[:, 2:] - boxes[:, :2])).clamp(max=TRUNCATION_MARGIN)
    return boxes + ((boxes - limits).abs() < 0.01) * torch.cat([-margins, margins], 1)


def load_view(generator: Path, view: tuple[int, int, int, int], seed: int) -> list[LabeledImage]:
    """One image in four is mirrored."""
    command = [str(generator), *map(str, view), str(seed)]
    stream = io.BytesIO(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    samples: list[LabeledImage] = []
    while line := stream.readline():
        header = json.loads(line)
        height, width = header["height"], header["width"]
        image = torch.tensor(np.frombuffer(stream.read(height * width * 6), "<f2").reshape(height, width, 3))
        objects = [item for item in header["objects"] if item["visible"] > MIN_BOX_VISIBILITY]
        boxes = torch.tensor([item["box"] for item in objects]).reshape(-1, 4)
        if len(samples) % 4 == 0:
            image = image.flip(1)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        boxes = extend_truncated_edges(boxes, torch.tensor([0, 0, width, height]))
        classes = torch.tensor([NAMES.index(item["label"]) for item in objects]).long()
        samples.append((image, boxes, classes, torch.tensor([item["visible"] for item in objects])))
    return samples


def crop_roi(frame: LabeledImage, width: int, height: int) -> LabeledImage:
    """Most ROIs show an object at a size that the planner asks for, and the rest a close-up or anything."""
    image, boxes, classes, visibility = frame
    frame_size = torch.tensor([image.shape[1], image.shape[0]])
    scale, center = 0.15 * 12 ** random.random(), torch.rand(2) * frame_size
    if len(boxes) > 0 and random.random() < 0.92:
        # Occluded and truncated objects are rare, and cause most errors.
        [box] = random.choices(boxes, (1 + 4 * (visibility < 0.9)).tolist())
        box_size = box[2:] - box[:2]
        if random.random() < 0.75:
            scale = 22 * 4 ** (random.random() ** 1.5) / float(box_size.prod().clamp(min=2500).sqrt())
            center = box[:2] + box_size / 2 + 0.15 * torch.randn(2) * torch.tensor([width, height]) / scale
        else:
            scale, center = random.uniform(0.5, 1.8), box[:2] + (1.4 * torch.rand(2) - 0.2) * box_size
    size = torch.minimum(torch.tensor([width, height]) / scale, frame_size).long()
    corner = torch.minimum((center - size / 2).clamp(min=0), frame_size - size).long()
    pixels = image[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0]].permute(2, 0, 1)[None]
    output_size = (size * scale).long().clamp(min=1)
    pixels = functional.interpolate(pixels.float(), output_size.flip(0).tolist(), mode="bilinear")
    boxes = (boxes - corner.repeat(2)) * (output_size / size).repeat(2)
    clipped = torch.minimum(boxes.clamp(min=0), output_size.repeat(2))
    visibility = visibility * (clipped[:, 2:] - clipped[:, :2]).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
    clipped = extend_truncated_edges(clipped, functional.pad(output_size, (2, 0)))
    is_visible = visibility > MIN_BOX_VISIBILITY
    return pixels[0].permute(1, 2, 0), clipped[is_visible], classes[is_visible], visibility[is_visible]


def create_atlas(frames: list[LabeledImage]) -> LabeledImage:
    """One to four ROIs, with padding between them."""
    atlas, boxes, classes, visibility = torch.full((ATLAS_SIDE, ATLAS_SIDE, 3), PADDING).half(), [], [], []

    def split_side() -> list[tuple[int, int]]:
        position = random.randint(MIN_ROI_SIDE, ATLAS_SIDE - MIN_ROI_SIDE)
        parts = [(0, position), (position + 2, ATLAS_SIDE - position - 2)]
        return parts if random.random() < 0.75 else [(0, ATLAS_SIDE)]

    for left, width in split_side():
        for top, height in split_side():
            size = [random.choice([length, random.randint(2 * length // 3, length)]) for length in (width, height)]
            pixels, roi_boxes, roi_classes, roi_visibility = crop_roi(random.choice(frames), *size)
            atlas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
            boxes.append(roi_boxes + torch.tensor([left, top, left, top]))
            classes.append(roi_classes)
            visibility.append(roi_visibility)
    return atlas, torch.cat(boxes), torch.cat(classes), torch.cat(visibility)


def attach_targets(samples: list[LabeledImage]) -> list[tuple[Tensor, Tensor]]:
    grid = create_anchors(*samples[0][0].shape[:2])
    return [(sample[0], compute_targets(*sample[1:], *grid)) for sample in samples]


def sample_batch(samples: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Random samples with the tint and noise of a video codec, and sometimes one of uniform blocks."""
    images, expected = map(torch.stack, zip(*random.sample(samples, BATCH), strict=True))
    images = images.float().permute(0, 3, 1, 2)
    if random.random() < 0.3:
        blocks = torch.rand(1, 3, random.randint(1, 4), random.randint(1, 8))
        images[:1], expected[0] = functional.interpolate(blocks**2, images.shape[2:]), 0
    images *= 1 + 0.04 * torch.randn(BATCH, 3, 1, 1)
    images += 0.02 * random.random() * torch.randn_like(images[:1])
    return images, expected


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU at each anchor of two boxes, given as distances in the form [batch, 4, anchors]."""
    first_area, second_area, intersection = (
        (distances[:, :2] + distances[:, 2:]).clamp(min=0).prod(1, keepdim=True)
        for distances in (first, second, torch.minimum(first, second))
    )
    return intersection / (first_area + second_area - intersection + 1e-6)


def load_weights(network: Network, path: Path, images: Tensor) -> None:
    """Loads an export, and unfolds its batch normalization with the statistics of `images`."""
    graph = onnx.load(path).graph
    tensors = {item.name: torch.tensor(onnx.numpy_helper.to_array(item)) for item in graph.initializer}
    # An export's nodes are in execution order.
    nodes = (node for node in graph.node if node.op_type == "Conv")
    norms = {module.conv: module.norm for module in network.modules() if isinstance(module, Conv)}

    def load_convolution(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        weight, bias = (tensors[name] for name in next(nodes).input[1:])
        if conv.bias is not None:
            conv.load_state_dict({"weight": weight, "bias": bias})
            return
        output = functional.conv2d(inputs[0], weight, bias, conv.stride, conv.padding)
        norms[conv].weight.copy_(output.std((0, 2, 3)))
        norms[conv].bias.copy_(output.mean((0, 2, 3)))
        conv.weight.copy_(2 * functional.normalize(weight, dim=(1, 2, 3)))

    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    hooks = [conv.register_forward_pre_hook(load_convolution) for conv in convolutions]
    with torch.no_grad():
        network(images)
    for hook in hooks:
        hook.remove()


def train_network(
    views: list[list[tuple[Tensor, Tensor]]], steps: int, learning_rate: float, initial_model: Path | None
) -> Network:
    network = Network().to(memory_format=torch.channels_last)
    if initial_model:
        load_weights(network, initial_model, torch.cat([sample_batch(views[-1])[0] for _ in range(16)]))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, steps, pct_start=0.1)
    for step in range(steps):
        images, expected = sample_batch(random.choices(views, [len(view) for view in views])[0])
        distances, logits = network(images)
        box_mask, scores = expected[:, 4:5], expected[:, 5:]
        box_loss = ((distances - expected[:, :4]).abs() * box_mask).sum() / box_mask.sum()
        # A box that blends two objects overlaps neither enough to be suppressed, so it must score low.
        iou = compute_iou(distances.detach(), expected[:, :4])
        targets = scores * ((iou - MIN_IOU) / (FULL_SCORE_IOU - MIN_IOU)).clamp(0, 1)
        class_loss = functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / scores.sum()
        optimizer.zero_grad()
        (2 * box_loss + class_loss).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: box loss {box_loss:.3f}, class loss {class_loss:.3f}", flush=True)
    return network


def export_model(network: Network, path: Path) -> None:
    buffer, image = io.BytesIO(), torch.zeros(1, 3, EXPORT_HEIGHT, EXPORT_WIDTH)
    names = {"input_names": ["images"], "output_names": ["output0"]}
    torch.onnx.export(Decoded(network).eval(), (image,), buffer, opset_version=17, dynamo=False, **names)
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, {"task": "detect", "names": repr(dict(enumerate(NAMES)))})
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--generator", type=Path, default=ROOT / "target/release/examples/scene_samples")
    parser.add_argument("--output", type=Path, default=ROOT / "pipeline/src/test_scene/detector.onnx")
    parser.add_argument("--steps", type=int, default=9000)
    parser.add_argument("--learning-rate", type=float, default=1e-2)
    parser.add_argument("--initial-model", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    random.seed(0)
    views = [load_view(args.generator, view, seed) for seed, view in enumerate(VIEWS)]
    frames = load_view(args.generator, ATLAS_VIEW, len(VIEWS))
    views.append([create_atlas(frames) for _ in range(ATLAS_COUNT)])
    network = train_network(
        [attach_targets(view) for view in views], args.steps, args.learning_rate, args.initial_model
    )
    export_model(network, args.output)


if __name__ == "__main__":
    main()
