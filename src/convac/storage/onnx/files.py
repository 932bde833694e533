"""Export a model to an ONNX file."""

import importlib.util
from typing import Any

from convac.data.atomic import StrPath, check_output, replacing
from convac.estimators.base import Estimator
from convac.model.convac import ConvAC


def export_onnx(model: ConvAC | Estimator, path: StrPath) -> dict[str, Any]:
    """Write a module, a classifier, a regressor or a density as an ONNX file, for any batch size.

    NaN marks a missing value. A sample with a value that is not valid, such as infinity or a code
    that no category has, gets NaN in all its outputs.

    Returns:
        What a caller needs: the input's type and shape, a table's columns in order with their
        categories' codes, and the classes. The file's metadata holds it as JSON, under "convac".
    """
    check_output(path)
    if importlib.util.find_spec("onnx") is None:
        raise ValueError("ONNX export needs the onnx package: pip install onnx")
    from convac.storage.onnx.models import onnx_model

    proto, description = onnx_model(model)
    with replacing(path) as scratch:
        scratch.write_bytes(proto.SerializeToString())
    return description
