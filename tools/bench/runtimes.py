"""The general-purpose runtimes, each at its best: a ready input tensor, and the graph cut before top-k."""

import hashlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
import onnx
from measure import SCRATCH, measure_command
from numpy.typing import NDArray

Tensor: TypeAlias = NDArray[np.float32]
Inference = Callable[[], object]


def load_all(export: Path, threads: int, calibration: Path | None) -> dict[str, Inference]:
    graph = write_dense_graph(export)
    shape = [side.dim_value for side in onnx.load(graph).graph.input[0].type.tensor_type.shape.dim]
    tensor = np.random.default_rng(0).random(shape, dtype=np.float32)
    peers = {
        "onnxruntime": load_onnxruntime(graph, tensor, threads),
        "openvino-f32": load_openvino(graph, tensor, threads, "f32"),
        "openvino-bf16": load_openvino(graph, tensor, threads, "bf16"),
        "ncnn": load_ncnn(graph, tensor, threads, bf16=False),
        "ncnn-bf16": load_ncnn(graph, tensor, threads, bf16=True),
        "mnn": load_mnn(graph, tensor, threads),
    }
    if calibration:
        peers["openvino-int8"] = load_openvino(quantize_model(graph, calibration, *shape[2:]), tensor, threads, "f32")
    return peers


def write_dense_graph(export: Path) -> Path:
    """The export up to its [1, 4 + classes, anchors] tensor. Its conversions are kept beside it."""
    digest = hashlib.sha256(export.read_bytes()).hexdigest()[:12]
    path = SCRATCH / f"peers-{digest}/dense.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        graph = onnx.load(export).graph
        scores = [node for node in graph.node if node.op_type == "Sigmoid"][-1].output[0]
        dense = next(node for node in graph.node if scores in node.input).output[0]
        onnx.utils.extract_model(str(export), str(path), [graph.input[0].name], [dense])
    return path


def load_onnxruntime(graph: Path, tensor: Tensor, threads: int) -> Inference:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: tensor}
    return lambda: session.run(None, feed)[0]


def load_openvino(graph: Path, tensor: Tensor, threads: int, precision: str) -> Inference:
    import openvino

    core = openvino.Core()
    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(core.read_model(graph), "CPU", config).create_infer_request()
    return lambda: request.infer([tensor], share_inputs=True, share_outputs=True)[0]


def quantize_model(graph: Path, calibration: Path, height: int, width: int) -> Path:
    """The graph in int8, for OpenVINO."""
    path = graph.with_name("int8.xml")
    if not path.exists():
        import nncf
        import openvino

        model = openvino.Core().read_model(graph)
        inputs = [letterbox_image(image, height, width) for image in sorted(calibration.glob("*.jpg"))[:64]]
        convolutions = [op for op in model.get_ordered_ops() if op.get_type_name() == "Convolution"]
        head = convolutions[-1].get_friendly_name().split("/")[1]
        # Pixels and scores share a tensor there, which one int8 scale cannot hold.
        decoding = nncf.IgnoredScope(patterns=[f"/{head}/[A-Z].*"], validate=False)
        preset = nncf.QuantizationPreset.MIXED
        int8 = nncf.quantize(
            model, nncf.Dataset(inputs), preset=preset, subset_size=len(inputs), ignored_scope=decoding
        )
        openvino.save_model(int8, path)
    return path


def letterbox_image(image: Path, height: int, width: int) -> Tensor:
    bgr = cv2.imread(str(image))
    scale = min(height / bgr.shape[0], width / bgr.shape[1])
    box_width, box_height = round(bgr.shape[1] * scale), round(bgr.shape[0] * scale)
    left, top = (width - box_width) // 2, (height - box_height) // 2
    canvas = np.full((height, width, 3), 114, np.uint8)
    canvas[top : top + box_height, left : left + box_width] = cv2.resize(
        bgr, (box_width, box_height), interpolation=cv2.INTER_LINEAR
    )
    return np.ascontiguousarray(canvas[:, :, ::-1].transpose(2, 0, 1)[None], np.float32) / 255


def load_ncnn(graph: Path, tensor: Tensor, threads: int, bf16: bool) -> Inference:
    import ncnn

    layers = graph.with_suffix(".ncnn.param")
    if not layers.exists():
        # Importing pnnx would need PyTorch, but the program inside it does not.
        package = importlib.util.find_spec("pnnx")
        assert package and package.origin
        measure_command("env", "--chdir", graph.parent, Path(package.origin).with_name("pnnx"), graph.name)
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = False
    net.opt.use_bf16_storage = bf16
    net.load_param(str(layers))
    net.load_model(str(graph.with_suffix(".ncnn.bin")))
    matrix = ncnn.Mat(tensor[0]).clone()

    def infer() -> Tensor:
        with net.create_extractor() as extractor:
            extractor.input("in0", matrix)
            return np.array(extractor.extract("out0")[1])[None]

    return infer


def load_mnn(graph: Path, tensor: Tensor, threads: int) -> Inference:
    import MNN

    converted = graph.with_suffix(".mnn")
    if not converted.exists():
        from _tools import mnnconvert

        mnnconvert(["", "-f", "ONNX", "--modelFile", str(graph), "--MNNModel", str(converted)])
    interpreter = MNN.Interpreter(str(converted))
    session = interpreter.createSession({"numThread": threads, "precision": "low"})
    source = MNN.Tensor(tensor.shape, MNN.Halide_Type_Float, tensor, MNN.Tensor_DimensionType_Caffe)

    def infer() -> None:
        interpreter.getSessionInput(session).copyFrom(source)
        interpreter.runSession(session)

    return infer
