"""Writes a fitted power model as one ONNX graph that takes raw counters.

skl2onnx's SVR works in float32 and hides its distances. This graph works in float64, and uses one
table of distances for both the kernel and the fade.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from engine.power.model import CARD_KEY, ModelCard
from engine.training.power_fit import KNEES, MAX_LOAD, REACH, SVR_GAMMA, Curves, FittedModel

OPSET = 17
IR_VERSION = 8


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node and name its output. An input is an earlier output's name, or a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: ArrayLike) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype=np.float64), name))
        return name

    def clip(self, values: str, lowest: float, highest: float) -> str:
        return self("Min", self("Max", values, lowest), highest)


def _parts(graph: _Graph, curves: Curves, loads: str) -> str:
    capped = graph("Min", loads, 1.0)
    shapes = [loads, graph("Sqrt", loads), graph("Mul", capped, capped)]
    shapes += [graph("Div", loads, graph("Add", loads, knee)) for knee in KNEES]
    weighted = zip(shapes, curves.weights_w, strict=True)
    return graph("Sum", *(graph("Mul", shape, weights) for shape, weights in weighted))


def _correction(graph: _Graph, model: FittedModel, loads: str) -> str:
    known = model.known_points
    points = graph("Mul", graph("Min", graph("Sqrt", loads), model.top_roots), model.root_scale)
    own_squares = graph("ReduceSumSquare", points, axes=[1])
    # -gamma |p - k|^2 = 2 gamma p.k - gamma |k|^2 - gamma |p|^2
    exponents = graph(
        "Add",
        graph("Gemm", points, 2 * SVR_GAMMA * known.T, -SVR_GAMMA * (known**2).sum(axis=1)),
        graph("Mul", own_squares, -SVR_GAMMA),
    )
    duals = np.zeros((len(known), 1))
    duals[model.svr.support_, 0] = model.svr.dual_coef_[0]
    svr = graph("Add", graph("MatMul", graph("Exp", exponents), duals), model.svr.intercept_)
    nearest = graph("ReduceMax", exponents, axes=[1])
    fade = graph("Exp", graph("Div", nearest, SVR_GAMMA * REACH**2))
    return graph("Mul", graph("Mul", svr, fade), model.svr_unit_w)


def export_model(model: FittedModel, features: Sequence[str]) -> bytes:
    """Each output row holds the watts, the idle watts, and then each feature's part."""
    graph, curves, width = _Graph(), model.curves, len(features)
    counters = graph("Cast", "counters", to=TensorProto.DOUBLE)
    offsets = graph("Sub", counters, curves.origin)
    loads = graph.clip(graph("Div", offsets, curves.span), 0.0, MAX_LOAD)
    parts = _parts(graph, curves, loads)
    dynamic = graph("MatMul", parts, np.ones((width, 1)))
    idle = graph("Add", graph("Mul", dynamic, 0.0), curves.idle_watts)
    unbounded = graph("Sum", idle, dynamic, _correction(graph, model, loads))
    watts = graph.clip(unbounded, model.lowest_w, model.highest_w)
    graph.nodes.append(helper.make_node("Concat", [watts, idle, parts], ["watts"], axis=1))
    onnx_model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "power",
            [helper.make_tensor_value_info("counters", TensorProto.FLOAT, ["rows", width])],
            [helper.make_tensor_value_info("watts", TensorProto.DOUBLE, ["rows", width + 2])],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="vconf",
    )
    card = ModelCard(means=dict(zip(features, model.means.tolist(), strict=True)))
    helper.set_model_props(onnx_model, {CARD_KEY: card.model_dump_json()})
    content: bytes = onnx_model.SerializeToString()
    return content
