"""Running a NumPy function from a compiled program, through a callback."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ir.core.registry.operation import Effect
from ir.errors import Error, UnsupportedError
from ir.types.dimensions import sizes
from ir.values import Array
from lower.lowering.walk import JaxWalk
from lower.runtime import x64


def call(walk: JaxWalk, function: Callable[[Sequence[Array]], list[Array]], operands: Sequence[Array]) -> list[Array]:
    """The results of the current node. After a failed check the function is not run, and they are zeros."""
    where, is_ordered = walk.where(), Effect.ORDERED in walk.node.effects
    if any(of.has_complex for of in (walk.type, *walk.operand_types)):
        raise UnsupportedError.at(walk.culprit, "a host callback takes no complex numbers; give the op a JAX kernel")
    # Only ordered nodes are sure to have a status threaded out of their subgraphs.
    checks = walk.lowering.checks if is_ordered else None
    packed, unpack = x64.for_callback(tuple(map(lax.stop_gradient, operands)))
    outputs = list(walk.type.leaves())
    words = [jax.eval_shape(_in_words, jax.ShapeDtypeStruct(sizes(of.shape), of.scalar.dtype)) for of in outputs]

    def on_host(status: Array, packed: Sequence[Array]) -> tuple[Array, list[Array]]:
        status = np.asarray(status)
        try:
            if not status[0]:
                return status, [_in_words(array) for array in function(unpack(tuple(packed)))]
        except Error as error:
            if checks is None:
                raise
            # An exception in an ordered callback would also fail every later one in the process.
            status = checks.status_of_message(str(error))
        return status, [np.zeros(word.shape, word.dtype) for word in words]

    arguments = jax.tree.map(lambda x: _host_only.bind(x, where=where, ordered=is_ordered), (walk.status(), packed))
    shapes = jax.ShapeDtypeStruct((3,), np.uint32), words
    if is_ordered:
        status, results = io_callback(on_host, shapes, *arguments, ordered=True)
    else:
        status, results = jax.pure_callback(on_host, shapes, *arguments, vmap_method="sequential")
    if checks is not None:
        walk.lowering.has_checks = True
        walk.resume_from(status)
    pairs = zip(results, outputs, strict=True)
    return [lax.bitcast_convert_type(array, of.scalar.dtype) if of.widest == 64 else array for array, of in pairs]


def _in_words(array: Array) -> Array:
    """JAX would cut a callback's 64-bit result, as it would an argument."""
    if array.dtype.itemsize < 8:
        return array
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array).reshape(-1).view(np.uint32).reshape(*array.shape, 2)
    return lax.bitcast_convert_type(array, np.uint32)


def without_gradient(where: str, operands: Sequence[Array], results: list[Array]) -> list[Array]:
    """The results, but differentiating them by the operands is an error."""

    def refuse(*_: Any) -> NoReturn:
        raise UnsupportedError(
            f"{where} runs a NumPy function, which JAX cannot differentiate; register it with gradient=...,"
            " give it a JAX kernel, or stop the gradient before it"
        )

    if not any(jax.dtypes.issubdtype(array.dtype, np.floating) for array in results):
        return results
    guarded = jax.custom_jvp(lambda operands, results: results)
    guarded.defjvp(refuse)
    return list(guarded(tuple(operands), results))


def _lower(context: Any, array: Any, *, where: str, ordered: bool) -> list[Any]:
    if context.module_context.lowering_parameters.for_export:
        raise UnsupportedError(
            f"{where} runs a NumPy function on the host, which cannot be exported; give it a JAX kernel"
        )
    return [array]


def _batch(arrays: Sequence[Array], axes: Sequence[Any], *, where: str, ordered: bool) -> tuple[Array, Any]:
    if ordered:
        raise UnsupportedError(f"{where} is stateful, so vmap cannot order its calls; loop with lax.map or iterate")
    return _host_only.bind(*arrays, where=where, ordered=ordered), axes[0]


# The identity, on a callback's arguments. It lets refusals name the op, where JAX's own would not.
_host_only = Primitive("host_only")
_host_only.def_impl(lambda array, **_: array)
_host_only.def_abstract_eval(lambda array, **_: array)
mlir.register_lowering(_host_only, _lower)
batching.primitive_batchers[_host_only] = _batch
