"""`onnx.backend` for lower. This module is the backend: pass it wherever one is wanted."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ir.errors import Error, InputError, UnsupportedError
from lower.calls.options import find_device
from lower.onnx.model import Model, load

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **keywords: Any) -> Any:
        """The outputs as NumPy arrays, in the graph's order. `inputs` is a list in that order, a dict, or one array."""
        if isinstance(inputs, Mapping):
            outputs = self.model(**inputs, **keywords)
        else:
            outputs = self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs]), **keywords)
        return [jax.tree.map(_on_host, outputs[name]) for name in self.model.outputs]


def _on_host(leaf: Any) -> Any:
    """The values in a `ZipMap`'s dicts are Python's numbers."""
    return leaf if isinstance(leaf, float) else np.asarray(leaf)


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """The options are those of `lower.onnx.load`."""
        return PreparedModel(load(model, device=_device(device), **options))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> Any:
        """Runs one node, at the newest opset unless `opset_version=` names another."""
        names, values = [name for name in node.input if name], list(inputs)
        if len(names) != len(values):
            raise InputError(f"the node takes {len(names)} inputs, got {len(values)}")
        given = dict(zip(names, values, strict=True))
        declared = [helper.make_value_info(name, _open_type(value)) for name, value in given.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _device(device)
        except Error:
            return False
        return True


def _open_type(value: Any) -> onnx.TypeProto:
    tensor = helper.make_tensor_type_proto(onnx.TensorProto.UNDEFINED, None)
    return helper.make_sequence_type_proto(tensor) if isinstance(value, list) else tensor


def _device(name: str) -> Any:
    """From ONNX's names, such as "CPU" and "CUDA:1"."""
    kind, _, number = name.lower().partition(":")
    devices = jax.local_devices(backend=find_device(kind).platform)
    if not (number or "0").isdecimal() or int(number or 0) >= len(devices):
        raise UnsupportedError(f"there is no device {name!r}; JAX finds {len(devices)} of that kind")
    return devices[int(number or 0)]


prepare = Backend.prepare
is_compatible = Backend.is_compatible
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
