"""ONNX models. `model.read_model` checks one, and its `Model` gives the graph for all sizes or for one signature.

The modules, in pipeline order: `tensors` and `structure` read the file, `survey` lists what is unsupported, `weights`
sorts the stored tensors, and `translation` has `scope` walk the nodes with the translators of `operators`, which
`table` holds. `symbolic` and `sizes` follow the arithmetic on open sizes.
This module alone works without the `onnx` package.
"""

import importlib.util

from ir.errors import UnsupportedError
from ir.formats.models import Model
from ir.formats.storage import Source

_IR_VERSION_FIELD = b"\x08"


def recognises(source: Source) -> bool:
    """Protobuf writes fields in order, and a model's first is its small IR version."""
    return source.start[:1] == _IR_VERSION_FIELD and b"\x01" <= source.start[1:2] < b"\x40"


def require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("ONNX models need the onnx package; install it with `pip install '.[onnx]'` in a clone")


def open_model(source: Source) -> Model:
    require_onnx()
    from ir.formats.onnx.model import read_model

    return read_model(source)
