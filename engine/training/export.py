"""A scikit-learn network as an ONNX file."""

from collections.abc import Mapping

import onnx
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType
from sklearn.neural_network import MLPRegressor


def mlp_to_onnx(network: MLPRegressor, metadata: Mapping[str, str]) -> bytes:
    """The same network always gives the same bytes."""
    inputs, outputs = network.coefs_[0].shape[0], network.coefs_[-1].shape[1]
    model = convert_sklearn(
        network,
        name="network",
        initial_types=[("rows", FloatTensorType([None, inputs]))],
        final_types=[("outputs", FloatTensorType([None, outputs]))],
        target_opset=17,
    )
    onnx.helper.set_model_props(model, dict(metadata))
    content: bytes = model.SerializeToString()
    return content
