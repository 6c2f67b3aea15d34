"""Preparing features. Of the encoders, those on strings are refused by their attributes."""

from typing import Any, Literal

import numpy as np

from ir import ops
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import cast, checked, open_dims, rank, require
from ir.formats.onnx.operators.ml.scores import table
from ir.formats.onnx.table import Site, translates
from ir.types import f32, f64, i64
from ir.types.dimensions import product

_ON_NUMBERS = "on numbers, or to strings as an output of the model"


@translates("ai.onnx.ml.Scaler")
def scaler(x: Node, *, offset: list[float], scale: list[float]) -> Node:
    wide = cast(x, f64 if x.scalar is f64 else f32)
    return cast((wide - cast(table(offset), wide.scalar)) * cast(table(scale), wide.scalar), f32)


@translates("ai.onnx.ml.Imputer")
def imputer(
    x: Node,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: list[int] | None = None,
) -> Node:
    old, new = (
        (replaced_value_float, imputed_value_floats)
        if x.scalar.is_float
        else (replaced_value_int64, imputed_value_int64s)
    )
    require(bool(new), f"it has no imputed values for {x.scalar}")
    return (x.not_equal(x) if old != old else x.equal(old)).where(new, x)


@translates("ai.onnx.ml.Normalizer")
def normalizer(x: Node, *, norm: Literal["MAX", "L1", "L2"]) -> Node:
    x = cast(x, f32)
    size = x.max([-1], True) if norm == "MAX" else (x.abs() if norm == "L1" else x * x).sum([-1], keepdims=True)
    size = size.equal(0).where(1, size)
    return x / (size.sqrt() if norm == "L2" else size)


@translates("ai.onnx.ml.Binarizer")
def binarizer(x: Node, *, threshold: float) -> Node:
    is_above = (x if x.scalar.is_float else x.cast(f32)) > threshold
    return checked(is_above.cast(x.scalar), x.equal(x), "the input holds NaN")


@translates("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Node, indices: Node) -> Node:
    return (x if rank(x) > 1 else x[None]).gather(indices.flatten(), -1)


@translates("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Node, inputdimensions: list[int]) -> Node:
    rows = [cast(x[None] if rank(x) == 1 else x.reshape([x.shape[0], product(x.shape[1:])]), f32) for x in inputs]
    fitted = [x.pad(low=[0], high=[width - open_dims(x)[1]]) for x, width in zip(rows, inputdimensions, strict=True)]
    return ops.concatenate(fitted, 1)


@translates("ai.onnx.ml.OneHotEncoder", note="on numbers")
def one_hot_encoder(x: Node, *, cats_int64s: list[int], zeros: int) -> Node:
    whole = x.cast(i64) if x.scalar.is_float else x
    is_it = whole[..., None].equal(cats_int64s)
    return is_it.cast(f32) if zeros else checked(is_it.cast(f32), is_it.any([-1]), "a value is of no known category")


@translates("ai.onnx.ml.LabelEncoder", note=_ON_NUMBERS)
def label_encoder(
    site: Site,
    x: Node,
    *,
    default_int64: int,
    default_string: str,
    default_float: float = -0.0,
    default_tensor: Any = None,
    keys_int64s: Any = None,
    keys_floats: Any = None,
    keys_tensor: Any = None,
    values_int64s: Any = None,
    values_floats: Any = None,
    values_tensor: Any = None,
) -> Node:
    """Of keys that are equal, the first counts."""
    keys, values = _one_of(keys_int64s, keys_floats, keys_tensor), _one_of(values_int64s, values_floats, values_tensor)
    require(len(keys) == len(values), f"it has {len(keys)} keys and {len(values)} values")
    if site.version < 4 and np.isnan(keys).any():
        raise UnsupportedError(
            "ONNX and ONNX Runtime disagree on NaN as a key before version 4; convert the model to it"
        )
    default = (
        (default_float if values.dtype.kind == "f" else default_int64) if default_tensor is None else default_tensor
    )
    keys, firsts = np.unique(keys, return_index=True)
    ordered = x.graph.as_node(keys, x.scalar)
    places = ordered.search_sorted(x).minimum(len(keys) - 1)
    is_known = (found := ordered.gather(places)).equal(x) | (found.not_equal(found) & x.not_equal(x))
    table = np.concatenate([values[firsts], np.ravel(default).astype(values.dtype)])
    return ops.constant(table).gather(is_known.where(places, len(keys)))


def _one_of(integers: Any, floats: Any, tensor: Any) -> Any:
    require(any(each is not None for each in (integers, floats, tensor)), "it needs keys and values")
    return np.int64(integers) if integers is not None else np.float32(floats) if floats is not None else tensor.ravel()
