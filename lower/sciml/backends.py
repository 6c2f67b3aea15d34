"""What runs a network's graph: XLA, the reference interpreter, or a walk that writes expressions."""

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from ir.core.graph import Graph
from ir.errors import InputError, brief
from ir.execution.interpreter import NumpyWalk
from ir.formats.extras import require
from ir.formats.sciml.plan import Plan
from ir.types import SCALAR_OF_DTYPE, ArrayType, ScalarType, f32, f64
from ir.values import Array
from ir.values.host import read_value
from lower.calls import compiler
from lower.calls.options import find_device
from lower.runtime import x64
from lower.runtime.fetching import fetch

Runner = Callable[..., tuple[Array, ...]]
"""Takes a graph's inputs, and gives its outputs in new arrays."""


class Backend:
    kind: str
    dtype: np.dtype[Any]
    identity: Hashable
    """Equal for backends whose runners are interchangeable."""
    scalar: ScalarType = f64
    runs_everything = True

    def traced_scalar(self, inputs: Sequence[Any], arrays: Sequence[Any]) -> ScalarType | None:
        """The type to compute in under a JAX transform, and None on a direct call."""
        return None

    def convert(self, value: Any, scalar: ScalarType) -> Array:
        """An input or an array of a layer, which need not be a copy."""
        if type(value) is np.ndarray and value.dtype.kind == "f" and value.itemsize * 8 <= scalar.bits:
            return value.astype(scalar.dtype, copy=False)
        if isinstance(value, jax.core.Tracer):
            raise InputError(f"the {self.kind} backend cannot run under a JAX transform; use JaxBackend")
        try:
            rank = np.ndim(value)
        except ValueError:
            raise InputError(f"expected numbers in lists of equal length, got {brief(value)}") from None
        return np.asarray(read_value(value, ArrayType((None,) * rank, scalar), "bad values")[0])

    def read(self, value: Any, scalar: ScalarType, plan: Plan, node: str | None, what: str = "") -> Array:
        """Converts a value, and says where in the network it belongs if that fails."""
        try:
            return self.convert(value, scalar)
        except InputError as error:
            raise plan.error(f"{what}{error}", node) from None

    def read_arrays(self, given: Sequence[Any], scalar: ScalarType, plan: Plan) -> list[Array]:
        """Converts one item for each of the plan's `array_keys`. Those that are absent stay None."""
        try:
            return [None if array is None else self.convert(array, scalar) for array in given]
        except InputError:  # Again, to name the culprit.
            for (layer, name), array in zip(plan.array_keys, given, strict=True):
                if array is not None:
                    self.read(array, scalar, plan, None, f"the array {name!r} of layer {layer!r}: ")
            raise

    def asarray(self, value: Any) -> Array:
        """A value as this backend computes with it."""
        return self.convert(value, self.traced_scalar([value], []) or self.scalar)

    def keep(self, arrays: list[Array]) -> list[Array]:
        """Arrays that many calls will use, in the form that is quickest to pass."""
        return arrays

    def runner(self, graph: Graph, *, is_traced: bool) -> Runner:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class NumpyBackend(Backend):
    """Interprets in float64, with no compilation."""

    kind = identity = "numpy"
    dtype = np.dtype(np.float64)

    def runner(self, graph: Graph, *, is_traced: bool) -> Runner:
        def run(*values: Array) -> tuple[Array, ...]:
            with np.errstate(all="ignore"):
                return tuple(map(np.array, NumpyWalk(None).run(graph, values)))

        return run


class SympyBackend(Backend):
    """Gives SymPy expressions in arrays of objects. It has no convolution, pooling or norm layers."""

    kind = identity = "sympy"
    dtype = np.dtype(object)
    runs_everything = False

    def __init__(self) -> None:
        require("sympy", "sympy")
        self._symbolic = importlib.import_module("lower.sciml.symbolic")

    def convert(self, value: Any, scalar: ScalarType) -> Array:
        return self._symbolic.as_expressions(value)

    def runner(self, graph: Graph, *, is_traced: bool) -> Runner:
        return lambda *values: tuple(map(np.array, self._symbolic.SympyWalk(None).run(graph, values)))


class JaxBackend(Backend):
    """Compiles once for each network and input shape. All instances with equal options share what is compiled.

    A direct call computes in `dtype`, float64 or float32, and gives NumPy arrays. Under `jit`, `grad` or `vmap` the
    traced values decide the type. Other options are those of `lower.compile`.
    """

    kind = "jax"

    def __init__(self, dtype: Any = np.float64, **options: Any) -> None:
        self.scalar = f32 if options.get("x32") else _float_type(dtype)
        self.dtype = self.scalar.dtype
        if options.get("checks") == "status":
            raise InputError("checks: a network has no checks, and so no status to give")
        if options.get("patterns") is not None:
            options["patterns"] = tuple(options["patterns"])
        self._options = options
        self._device = find_device(options.get("device"))
        self.identity = (self.kind, self.scalar, *((name, _hashable(options[name])) for name in sorted(options)))

    def traced_scalar(self, inputs: Sequence[Any], arrays: Sequence[Any]) -> ScalarType | None:
        if x64.is_direct_call():
            return None
        for values in (inputs, arrays):
            traced = [leaf for leaf in jax.tree.leaves(list(values)) if isinstance(leaf, jax.core.Tracer)]
            if floats := [leaf for leaf in traced if jax.numpy.issubdtype(leaf.dtype, np.floating)]:
                return SCALAR_OF_DTYPE[jax.numpy.result_type(*floats)]
        return self.scalar if x64.is_enabled() else f32

    def convert(self, value: Any, scalar: ScalarType) -> Array:
        if (type(value) is np.ndarray or isinstance(value, jax.Array)) and value.dtype == scalar.dtype:
            return value
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            return super().convert(value, scalar)
        if jax.numpy.iscomplexobj(value := jax.numpy.asarray(value)):
            raise InputError(f"expected real numbers, got {value.dtype}")
        return value.astype(scalar.dtype)

    def keep(self, arrays: list[Array]) -> list[Array]:
        return list(x64.to_device(arrays, self._device))

    def runner(self, graph: Graph, *, is_traced: bool) -> Runner:
        compiled = compiler.compile(graph, **self._options)
        if is_traced:
            return compiled
        if self._options:
            return lambda *values: tuple(map(np.array, compiled(*values)))
        # The values have been checked already, so a `jit` around the call leaves only JAX's own dispatch.
        jitted = jax.jit(compiled.__call__)

        def run(*values: Array) -> tuple[Array, ...]:
            with jax.enable_x64(True):
                results = jitted(*values)
            return tuple([fetch(result).copy() for result in results])

        return run

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"JaxBackend({self.dtype.name!r}{options})"


def _float_type(dtype: Any) -> ScalarType:
    try:
        scalar = dtype if isinstance(dtype, ScalarType) else SCALAR_OF_DTYPE.get(np.dtype(dtype))
    except TypeError:
        scalar = None
    if scalar is not f32 and scalar is not f64:
        raise InputError(f"dtype: expected float64 or float32, got {brief(dtype)}")
    return scalar


def _hashable(option: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(option)
    return structure, *leaves
