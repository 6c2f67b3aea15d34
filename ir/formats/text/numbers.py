"""Reading the elements of a leaf."""

import math
import re
from typing import Any

import numpy as np

from ir.errors import FormatError, count
from ir.formats.text.tokens import Tokens
from ir.types import ArrayType, ScalarType
from ir.values import Value, from_integers, map_arrays

FLOAT = re.compile(r"-?(?:inf|[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?)|nan")

_BITS = re.compile(r"0x[0-9a-fA-F]+")


def read_leaf(tokens: Tokens, of: ArrayType, shape: tuple[int, ...]) -> Value:
    if of.scalar.is_complex:
        return read_leaf(tokens, of.scalar.real[*shape, 2], (*shape, 2)).view(of.scalar.dtype).reshape(shape)
    if of.scalar.is_narrow:
        written = read_leaf(tokens, of.with_scalar(of.scalar.carrier), shape)
        if not np.array_equal(written.astype(of.scalar.dtype).astype(written.dtype), written, equal_nan=True):
            raise FormatError(f"expected only values that {of.scalar} holds")
        return written.astype(of.scalar.dtype)
    read_element = read_float if of.scalar.is_float else _read_integer
    if shape:
        tokens.expect("[")
        elements = tokens.items(lambda: read_element(tokens, of.scalar), "]")
    else:
        elements = [read_element(tokens, of.scalar)]
    if len(elements) != math.prod(shape):
        raise FormatError(f"expected {count(math.prod(shape), 'element')} for {of}, got {len(elements)}")
    flat = np.array(elements, of.scalar.dtype) if of.scalar.is_float else from_integers(elements, of.scalar)
    return map_arrays(lambda array: array.reshape(shape), flat)


def _read_integer(tokens: Tokens, scalar: ScalarType) -> int:
    integer = tokens.integer()
    if not scalar.min <= integer <= scalar.max:
        raise FormatError(f"{integer} does not fit {scalar}, which holds {scalar.min} to {scalar.max}")
    return integer


def read_float(tokens: Tokens, scalar: ScalarType) -> Any:
    """A NumPy scalar."""
    if not FLOAT.fullmatch(tokens.next):
        tokens.fail("a number")
    with np.errstate(all="ignore"):
        element = scalar.dtype.type(float(tokens.next))
        if math.isinf(element) and not tokens.next.endswith("inf"):
            tokens.fail(f"a number that fits {scalar}")
        return _read_nan(tokens, scalar) if tokens.take() == "nan" and tokens.accept("(") else element


def _read_nan(tokens: Tokens, scalar: ScalarType) -> Any:
    bits = int(tokens.next, 16) if _BITS.fullmatch(tokens.next) else 0
    element = np.array(0 if bits >> scalar.bits else bits, f"uint{scalar.bits}").view(scalar.dtype)[()]
    if not math.isnan(element):
        tokens.fail(f"the bits of a NaN of {scalar}, in hexadecimal")
    tokens.take()
    tokens.expect(")")
    return element
