"""The operators of classical models, of the domain `ai.onnx.ml`. Where ONNX is silent, they do as ONNX Runtime does."""

from ir.formats.onnx.operators.ml import features, linear, support_vectors, trees  # noqa: F401
