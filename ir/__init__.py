"""Typed computation graphs: building, checking, interpreting and saving them. Never imports JAX."""

from ir import ops
from ir.builder import JoinType
from ir.context import Context, create_context
from ir.errors import DefinitionError, Error, FormatError, GraphError, InputError, RunError, UnsupportedError
from ir.formats.files import load, save
from ir.formats.text import fingerprint
from ir.formats.text import render as _render
from ir.graph import Graph
from ir.interpreter import evaluate
from ir.node import Node
from ir.ops.joins import NULL_HEADER
from ir.tracing import trace
from ir.types import (
    ArrayType,
    ScalarType,
    TupleType,
    Type,
    VectorType,
    array_type,
    bf16,
    bit,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    i128,
    named_tuple_type,
    scalar_type,
    tuple_type,
    u8,
    u16,
    u32,
    u64,
    u128,
    vector_type,
)
from ir.values import Wide

Graph.render = _render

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
    "InputError",
    "JoinType",
    "Node",
    "RunError",
    "ScalarType",
    "TupleType",
    "Type",
    "UnsupportedError",
    "VectorType",
    "Wide",
    "array_type",
    "bf16",
    "bit",
    "create_context",
    "evaluate",
    "f16",
    "f32",
    "f64",
    "fingerprint",
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "load",
    "named_tuple_type",
    "ops",
    "save",
    "scalar_type",
    "trace",
    "tuple_type",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
    "vector_type",
]
