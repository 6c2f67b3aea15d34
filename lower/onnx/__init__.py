"""ONNX models as JAX functions: `lower.onnx.load("model.onnx")(**inputs)`."""

from ir.formats.onnx import require_onnx

require_onnx()

from lower.onnx import backend  # noqa: E402
from lower.onnx.model import Model, load  # noqa: E402

__all__ = ["Model", "backend", "load"]
