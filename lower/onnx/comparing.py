"""Finding the first node of an ONNX model at which we and ONNX Runtime differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ir.errors import UnsupportedError, shortened
from ir.formats.extras import require
from ir.formats.onnx import model as onnx_format
from lower.onnx.model import Model

_RELATIVE = {8: 1e-9, 4: 1e-4, 2: 1e-2}
"""By the bytes of a float, the error that counts as rounding, as a share of the array's largest magnitude."""


@dataclass(frozen=True)
class Difference:
    node: str
    value: str
    detail: str


class Comparison:
    """ONNX Runtime runs the nodes as they are written, without its optimisations."""

    def __init__(self, model: onnx_format.Model, tolerance: float | None) -> None:
        self._model, self._tolerance = model, tolerance
        self._whole = Model(model, {}), self._session(())

    def first_difference(self, inputs: Mapping[str, Any]) -> Difference | None:
        """Gives None if the outputs agree, even where inner values do not."""
        differing = self._differences(*self._whole, self._model.body.outputs, inputs)
        if not differing:
            return None
        producers = {name: node for node in self._model.body.nodes for name in node.outputs if name}
        inner = [name for name in producers if name in self._model.body.reads]
        found = self._differences(Model(self._model.with_outputs(inner), {}), self._session(inner), inner, inputs)
        # With strings, our graph holds their numbers.
        name, detail = next(iter(({x: why for x, why in found.items() if why != _STRINGS} or differing).items()))
        return Difference(f"node {producers[name].label}" if name in producers else "no node", name, detail)

    def _session(self, outputs: Sequence[str]) -> Any:
        runtime, proto = require("onnxruntime", "onnxruntime"), self._model.frame.filled(self._model.weight_arrays())
        known = {each.name for each in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in known)
        settings = runtime.SessionOptions()
        settings.graph_optimization_level, settings.log_severity_level = (
            runtime.GraphOptimizationLevel.ORT_DISABLE_ALL,
            4,
        )
        try:
            return runtime.InferenceSession(proto.SerializeToString(), settings, ["CPUExecutionProvider"])
        except Exception as error:
            raise UnsupportedError(f"ONNX Runtime does not load {self._model.name}: {shortened(str(error))}") from None

    def _differences(self, ours: Model, theirs: Any, names: Sequence[str], inputs: Mapping[str, Any]) -> dict[str, str]:
        found = ours(**inputs)
        try:
            expected = theirs.run(
                list(names), {name: np.asarray(x) if hasattr(x, "dtype") else x for name, x in inputs.items()}
            )
        except Exception as error:
            raise UnsupportedError(f"ONNX Runtime fails on these inputs: {shortened(str(error))}") from None
        details = {name: self._detail(found[name], each) for name, each in zip(names, expected, strict=True)}
        return {name: detail for name, detail in details.items() if detail}

    def _detail(self, ours: Any, theirs: Any) -> str:
        if isinstance(theirs, list) and theirs and isinstance(theirs[0], dict):
            ours, theirs = (
                np.array([[row[key] for key in rows[0]] for row in rows], np.float32)
                if isinstance(rows, list)
                else rows
                for rows in (ours, theirs)
            )
        if isinstance(theirs, list):
            if len(ours) != len(theirs):
                return f"lower: {len(ours)} tensors\nonnxruntime: {len(theirs)}"
            return next(filter(None, map(self._detail, ours, theirs)), "")
        a, b = np.asarray(ours), np.asarray(theirs)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return (
                _STRINGS
                if b.dtype == object
                else f"lower: {a.dtype}{list(a.shape)}\nonnxruntime: {b.dtype}{list(b.shape)}"
            )
        if b.dtype.kind == "f":
            usual = _RELATIVE[b.itemsize] * max(1e-3, np.abs(b[np.isfinite(b)]).max(initial=0))
            differs = ~np.isclose(a, b, 0, usual if self._tolerance is None else self._tolerance, equal_nan=True)
        else:
            differs = (
                np.asarray(a != b)
                if b.dtype.kind not in "iu"
                else np.maximum(a, b) - np.minimum(a, b) > (self._tolerance or 0)
            )
        if not differs.any():
            return ""
        place = tuple(np.argwhere(differs)[0].tolist())
        return f"at {list(place)}, the first of {differs.sum()} in {b.size}\nlower: {a[place]}\nonnxruntime: {b[place]}"


_STRINGS = "strings"
