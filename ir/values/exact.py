"""Giving a user's numbers a scalar type, where that changes no integer and reads no float as one."""

from typing import Any

import ml_dtypes
import numpy as np

from ir import types
from ir.errors import GraphError, InputError, brief
from ir.types import ArrayType, ScalarType
from ir.values import Array, Value, filled, from_integers, to_integers
from ir.values.tables.missing import has_missing_values


def as_array(given: Any, where: str) -> np.ndarray[Any, Any]:
    """Bools, integers, floats or complex numbers. Integers that no dtype holds are Python's, in an array of objects."""
    if has_missing_values(given):
        raise InputError(f"{where}: expected numbers, got data with missing values; fill them first")
    try:
        array = np.asarray(given)
        # NumPy reads a mix of negative and very large integers as floats.
        rounded = array.dtype.kind == "f" and not hasattr(given, "dtype") and np.any(abs(array) >= 2.0**63)
        if array.dtype == object or rounded:
            items = np.asarray(given, object)
            if all(isinstance(item, int | np.integer) for item in items.flat):
                return np.array([int(item) for item in items.flat], object).reshape(items.shape)
            if all(isinstance(item, int | float | np.integer | np.floating) for item in items.flat):
                return items.astype(np.float64)
    except (ValueError, TypeError, OverflowError, GraphError):
        raise InputError(f"{where}: expected numbers in lists of equal length, got {brief(given)}") from None
    if array.dtype.kind not in "biuf" and array.dtype not in types.SCALAR_OF_DTYPE:
        raise InputError(f"{where}: expected numbers, got {brief(given)}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def convert(array: np.ndarray[Any, Any], scalar: ScalarType, where: str) -> Value:
    if array.dtype == scalar.dtype and not scalar.is_wide:
        return array
    if (own := types.SCALAR_OF_DTYPE.get(array.dtype)) is not None and own.is_narrow:
        return convert(array.astype(own.carrier.dtype), scalar, where)
    if scalar.is_narrow and scalar.carrier.is_float:
        array = convert(array, scalar.carrier, where)
        if (beyond := array[np.isfinite(array) & (abs(array) > float(ml_dtypes.finfo(scalar.dtype).max))]).size:
            raise InputError(f"{where}: {beyond[0]} is too large for {scalar}")
        result = array.astype(scalar.dtype)
        if (lost := array[np.isfinite(result.astype(array.dtype)) != np.isfinite(array)]).size:
            raise InputError(f"{where}: {scalar} cannot hold {lost[0]}")
        return result
    is_float = array.dtype.kind not in "biuO"
    if array.dtype.kind == "c" and not scalar.is_complex:
        raise InputError(f"{where}: expected real numbers for {scalar}, got complex ones; take their .real or abs")
    if scalar.is_complex and not is_float:
        return np.asarray(_to_float(array, False, scalar.real, where)).astype(scalar.dtype)
    if scalar.is_inexact:
        return _to_float(array, is_float, scalar, where)
    if array.size == 0:
        return filled(np, ArrayType(array.shape, scalar))
    if is_float:
        raise InputError(f"{where}: expected {scalar}, got floats; round them and convert them explicitly")
    for extreme in int(array.min()), int(array.max()):
        if not scalar.min <= extreme <= scalar.max:
            limits = f"{scalar.min} to {scalar.max}"
            raise InputError(f"{where}: {brief(extreme)} does not fit {scalar}, which holds {limits}")
    if scalar.is_wide or array.dtype == object:
        return from_integers(to_integers(array), scalar)
    return array.astype(scalar.dtype)


def _to_float(array: np.ndarray[Any, Any], is_float: bool, scalar: ScalarType, where: str) -> Array:
    with np.errstate(all="ignore"):
        try:
            result = (array.astype(np.float64) if array.dtype == object else array).astype(scalar.dtype)
        except OverflowError:
            raise InputError(f"{where}: an integer is too large for {scalar}") from None
        if is_float:
            overflowed = np.isinf(result)
            if overflowed.any() and (overflowed := overflowed & np.isfinite(array)).any():
                raise InputError(f"{where}: {array[overflowed].flat[0]} is too large for {scalar}")
            return result
    exact = result.astype(np.float64)
    suspects = (exact != array) | (abs(exact) >= 2.0**53)
    for integer, rounded in zip(array[suspects].tolist(), exact[suspects].tolist(), strict=True):
        if integer != rounded:
            raise InputError(f"{where}: the integer {brief(integer)} would change in {scalar}; pass a float")
    return result
