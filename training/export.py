"""Writes the network as ONNX in 8-bit integers, which one core runs in under half the time of floats."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from guidance.arrays import Floats, Pixels
from guidance.vessels.channels import (
    CHANNELS,
    FLOW,
    INPUT_STEP,
    INPUT_ZERO,
    LOG_RADIUS,
    LOGIT_STEP,
    REGRESSION_GAIN,
    SIDE_PX,
)
from training.network import UNet, contrast


class _Deployed(nn.Module):
    """Channels last, as the integer kernels leave them. Flow and radius are stretched to use the logits' range."""

    def __init__(self, network: UNet) -> None:
        super().__init__()
        self.network, self.head = network, nn.Conv2d(network.head.in_channels, CHANNELS, 1)
        gain = torch.ones(CHANNELS)
        gain[FLOW : LOG_RADIUS + 1] = REGRESSION_GAIN
        self.head.load_state_dict(
            {"weight": network.head.weight * gain[:, None, None, None], "bias": network.head.bias * gain}
        )

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.network.features(image)).permute(0, 2, 3, 1)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[Pixels]) -> None:
        self._inputs = ({"contrast": contrast(torch.from_numpy(image)[None]).numpy()} for image in images)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._inputs, None)


def export(network: UNet, images: Iterable[Pixels], out: Path) -> None:
    """`images` are standardised examples, from which the activations' ranges are taken."""
    with tempfile.TemporaryDirectory() as folder:
        floats, integers = Path(folder, "floats.onnx"), Path(folder, "integers.onnx")
        torch.onnx.export(
            _Deployed(network).eval(),
            (torch.zeros(1, 4, SIDE_PX // 2, SIDE_PX // 2),),
            floats,
            dynamo=False,
            opset_version=17,
            input_names=["contrast"],
            output_names=["logits"],
            dynamic_axes={"contrast": {2: "rows", 3: "columns"}},
        )
        head = onnx.load(floats).graph.node[-1].input[0]
        fixed = {
            name: [{"scale": np.array(step, np.float32), "zero_point": np.array(zero, np.uint8)}]
            for name, step, zero in (("contrast", INPUT_STEP, INPUT_ZERO), (head, LOGIT_STEP, 128))
        }
        quantization.quantize_static(
            floats,
            integers,
            _Calibration(images),
            per_channel=True,
            reduce_range=True,  # or sums overflow on processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": fixed},
        )
        model = onnx.load(integers)
    # The caller gives and reads integers, so nothing is turned from floats or back into them.
    first = next(node for node in model.graph.node if "contrast" in node.input)
    first.CopyFrom(onnx.helper.make_node("Transpose", ["image"], first.output, perm=[0, 3, 1, 2]))
    model.graph.input[0].CopyFrom(
        onnx.helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, [1, None, None, 4])
    )
    last = next(node for node in model.graph.node if "logits" in node.output)
    model.graph.node.remove(last)
    model.graph.output.pop()
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.UINT8, [1, None, None, CHANNELS])
    )
    _doubled_by_copying(model.graph)
    onnx.save(model, out)


def _doubled_by_copying(graph: onnx.GraphProto) -> None:
    """Enlarges by joining arrays to themselves: the runtime's `Resize` would take a sixth of its time."""
    nodes, make = list(graph.node), onnx.helper.make_node
    source = {node.output[0]: node for node in nodes}
    user = {name: node for node in nodes for name in node.input}
    sizes = {weight.name: weight.dims for weight in graph.initializer}
    for resize in [node for node in nodes if node.op_type == "Resize"]:
        before, after = source[resize.input[0]], user[resize.output[0]]  # from bytes to floats, and back
        depth = sizes[source[source[source[before.input[0]].input[0]].input[1]].input[0]][0]
        names = [f"{resize.name}/{step}" for step in range(9)]
        for name, shape in zip(names[6:], ([1, 0, -1, depth], [-1, 1, 0, 0], [1, -1, 0, 0]), strict=True):
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(shape), name))
        nodes[nodes.index(after) : nodes.index(after) + 1] = [
            make("Transpose", before.input[:1], names[:1], perm=[0, 2, 3, 1]),
            make("Concat", [names[0]] * 2, [names[1]], axis=3),
            make("Reshape", [names[1], names[6]], [names[2]]),
            make("Reshape", [names[2], names[7]], [names[3]]),
            make("Concat", [names[3]] * 2, [names[4]], axis=1),
            make("Reshape", [names[4], names[8]], [names[5]]),
            make("Transpose", [names[5]], after.output, perm=[0, 3, 1, 2]),
        ]
        nodes = [node for node in nodes if node not in (before, resize, source[resize.input[2]])]
    graph.ClearField("node")
    graph.node.extend(nodes)
