"""Typed computation graphs: building, checking, interpreting and saving them. Never imports JAX."""

import importlib
from typing import Any

from ir import extent as extent
from ir import limits, ops
from ir import precision as precision
from ir.core.builder import JoinType
from ir.core.context import Context, create_context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.printer import fingerprint
from ir.core.registry.table import scope as op_scope
from ir.core.tracing import trace
from ir.custom import shape_functions
from ir.custom.definition import OpDefinition, OpDefinitionBuilder
from ir.custom.inference import ShapeContext, infer_shapes
from ir.errors import DefinitionError, Error, FormatError, GraphError, InputError, RunError, UnsupportedError
from ir.execution.interpreter import evaluate
from ir.formats import picture as _picture  # noqa: F401  It shows graphs in notebooks.
from ir.formats.drawing import draw
from ir.formats.files import load, save
from ir.formats.rewrites import load_rewrites, save_rewrites
from ir.formats.tables import read_table, to_frame, write_table
from ir.ops.joins import NULL_HEADER
from ir.ops.overflow import with_overflow_checks
from ir.rewrite.bisection import bisect
from ir.rewrite.index import Index
from ir.rewrite.optimizer import optimize
from ir.rewrite.pattern import NoMatch, Pattern, pattern
from ir.rewrite.patterns import default_patterns
from ir.rewrite.records import replay
from ir.transforms import calling as _calling  # noqa: F401  It makes graphs callable.
from ir.transforms.batching import vmap
from ir.transforms.derivatives import grad, jvp, value_and_grad, vjp
from ir.types import (
    ArrayType,
    ScalarType,
    TupleType,
    Type,
    VectorType,
    array_type,
    bf16,
    bit,
    c64,
    c128,
    f4e2m1,
    f8e4m3fn,
    f8e4m3fnuz,
    f8e5m2,
    f8e5m2fnuz,
    f8e8m0,
    f16,
    f32,
    f64,
    i2,
    i4,
    i8,
    i16,
    i32,
    i64,
    i128,
    named_tuple_type,
    scalar_type,
    tuple_type,
    u2,
    u4,
    u8,
    u16,
    u32,
    u64,
    u128,
    vector_type,
)
from ir.types.dimensions import dim, max_dim, min_dim
from ir.values import Wide

BIT = bit
UINT8, UINT16, UINT32, UINT64, UINT128 = u8, u16, u32, u64, u128
INT8, INT16, INT32, INT64, INT128 = i8, i16, i32, i64, i128

__all__ = [
    "BIT",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "INT128",
    "NULL_HEADER",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "UINT128",
    "ArrayType",
    "Context",
    "DefinitionError",
    "Error",
    "FormatError",
    "Graph",
    "GraphError",
    "Index",
    "InputError",
    "JoinType",
    "NoMatch",
    "Node",
    "OpDefinition",
    "OpDefinitionBuilder",
    "Pattern",
    "RunError",
    "ScalarType",
    "ShapeContext",
    "TupleType",
    "Type",
    "UnsupportedError",
    "VectorType",
    "Wide",
    "array_type",
    "bf16",
    "bisect",
    "bit",
    "c64",
    "c128",
    "create_context",
    "default_patterns",
    "dim",
    "draw",
    "evaluate",
    "f4e2m1",
    "f8e4m3fn",
    "f8e4m3fnuz",
    "f8e5m2",
    "f8e5m2fnuz",
    "f8e8m0",
    "f16",
    "f32",
    "f64",
    "fingerprint",
    "grad",
    "i2",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "infer_shapes",
    "jvp",
    "limits",
    "load",
    "load_rewrites",
    "max_dim",
    "min_dim",
    "named_tuple_type",
    "op_scope",
    "ops",
    "optimize",
    "pattern",
    "read_table",
    "replay",
    "save",
    "save_rewrites",
    "scalar_type",
    "shape_functions",
    "to_frame",
    "trace",
    "tuple_type",
    "u2",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
    "value_and_grad",
    "vector_type",
    "vjp",
    "vmap",
    "with_overflow_checks",
    "write_table",
]


def __getattr__(name: str) -> Any:
    if name != "numpy":
        raise AttributeError(f"module 'ir' has no attribute {name!r}")
    return importlib.import_module("ir.numpy")
