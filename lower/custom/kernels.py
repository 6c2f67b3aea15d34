"""Defined ops whose meaning is a JAX function, a NumPy function, or both."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ir.core.graph import Graph
from ir.custom import attributes
from ir.custom.definition import OpDefinition
from ir.custom.functions import UserFunction, describe_failure
from ir.custom.op import Call, DefinedOp
from ir.errors import DefinitionError, InputError, RunError, brief, suggest
from ir.execution.interpreter import evaluate
from ir.execution.walk import Walk
from ir.types import SCALAR_OF_DTYPE, ArrayType, ScalarType
from ir.values import Array, TypedValue, Value
from ir.values.host import read_value
from lower.calls.compiler import compile
from lower.custom import host, tracing
from lower.custom.witness import Witness
from lower.lowering.walk import JaxWalk

Function = Callable[..., Any]

_PLATFORMS = {"cpu": ["cpu"], "gpu": ["cuda", "rocm"], "cuda": ["cuda"], "rocm": ["rocm"], "tpu": ["tpu"]}
_SIGNATURES_KEPT = 256


class KernelOp(DefinedOp):
    """What `lower.register_op` returns for a kernel. Call it on nodes."""

    def __init__(
        self,
        definition: OpDefinition,
        kernel: Function | None,
        numpy: Function | None,
        gradient: Function | None,
        platforms: Mapping[str, Function],
    ) -> None:
        documented = kernel or numpy
        super().__init__(definition, documented.__doc__ if inspect.isfunction(documented) else None)
        self.runs_on_host = kernel is None
        self.has_gradient = gradient is not None
        if kernel is None and (platforms or (definition.outputs and definition.shape_fn is None)):
            wanted = "a default JAX kernel beside those for platforms" if platforms else "a shape_fn for a NumPy kernel"
            raise DefinitionError(f"{definition.name}: expected {wanted}, got none")
        self._kernel = kernel and self._user_function("its kernel", kernel)
        self._numpy = numpy and self._user_function("its NumPy meaning", numpy)
        self._gradient = gradient and self._user_function("its gradient", gradient, "cotangent", "output")
        self._overrides: dict[str, UserFunction] = {}
        for name in sorted(platforms, key=lambda name: name != "gpu"):  # So that "cuda" wins over "gpu".
            if name not in _PLATFORMS:
                raise DefinitionError(f"{definition.name}: there is no platform {name!r}{suggest(name, _PLATFORMS)}")
            override = self._user_function(f"its {name} kernel", platforms[name])
            self._overrides.update(dict.fromkeys(_PLATFORMS[name], override))
        self._witness = Witness("register the op again")
        self._jitted = functools.lru_cache(_SIGNATURES_KEPT)(self._jit)
        self.rules.update(numpy=self._interpret, jax=self._lower)

    def _user_function(self, role: str, function: Function, *leading: str) -> UserFunction:
        arguments = [*leading, *(arg.name for arg in self.definition.inputs)]
        try:
            return UserFunction(role, function, arguments, [attr.name for attr in self.definition.attrs])
        except DefinitionError as error:
            raise DefinitionError(f"{self.name}: {error}") from None

    def infer_types(self, call: Call) -> Sequence[ArrayType] | None:
        if self._kernel is None:
            return None
        declared = [ArrayType((), scalar) for scalar in call.output_scalars]
        kernel = functools.partial(self._apply, self._kernel, call)
        return tracing.evaluate_abstractly(self.name, kernel, call.types, declared)[0]

    def _call_at(self, walk: Walk) -> Call:
        call = self.resolve(walk.node.graph, walk.node.operands, walk.node.attrs)
        return dataclasses.replace(call, output_shapes=tuple(of.shape for of in walk.type.leaves()))

    def _apply(self, function: UserFunction, call: Call, /, *operands: Array) -> list[Array]:
        """The flat results of a JAX kernel."""
        result = function(self._arguments(call, operands), call.attrs, functools.partial(_natural, compile))
        return [jnp.asarray(item) for item in self.flatten_result(call.attrs, result, function.role)]

    def _arguments(self, call: Call, operands: Sequence[Array]) -> list[Any]:
        flat = [call.constants[i].value if i in call.constants else operand for i, operand in enumerate(operands)]
        return attributes.group(self.definition.inputs, call.lengths, flat)

    def _checked(self, function: UserFunction, call: Call, /, *operands: Array) -> list[Array]:
        results = self._apply(function, call, *operands)
        self.require_agreement(call, [tracing.type_of(array, self.name) for array in results], function.role)
        return results

    def _jit(self, call: Call) -> Function:
        """One function for each signature, so that many like nodes trace the kernel once."""
        assert self._kernel is not None
        default = functools.partial(self._checked, self._kernel, call)
        overrides = {name: functools.partial(self._checked, kernel, call) for name, kernel in self._overrides.items()}

        @self._witness.watching
        def kernel(*operands: Array) -> list[Array]:
            return lax.platform_dependent(*operands, default=default, **overrides) if overrides else default(*operands)

        if self._gradient is None:
            return jax.jit(kernel)
        differentiable = self._with_gradient(call, lambda operands, _: kernel(*operands))
        return jax.jit(lambda *operands: differentiable(operands, None))

    def _with_gradient(self, call: Call, function: Function) -> Function:
        """`function(operands, extra)`, differentiated by the user's gradient."""
        differentiable, inner = jax.custom_vjp(function), jax.custom_jvp(function)

        @inner.defjvp
        def _(primals: Any, tangents: Any) -> Any:
            """Higher derivatives pass through the saved results, in either mode. The gradient's transpose has both."""
            results = inner(*primals)
            gradient = functools.partial(self._input_gradients, call, primals[0], results)
            gradients, transposed = jax.vjp(gradient, list(map(jnp.zeros_like, results)))
            slopes = (None if each is None else slope for each, slope in zip(gradients, tangents[0], strict=True))
            return results, transposed(tuple(slopes))[0]

        def forward(operands: Sequence[Array], extra: Any) -> Any:
            results = inner(operands, extra)
            return results, (operands, results)

        def backward(saved: Any, cotangents: Sequence[Array]) -> Any:
            operands, results = saved
            return self._input_gradients(call, operands, results, cotangents), None

        differentiable.defvjp(forward, backward)
        return differentiable

    def _input_gradients(
        self, call: Call, operands: Sequence[Array], results: Sequence[Array], cotangents: Sequence[Array]
    ) -> tuple[Array, ...]:
        assert self._gradient is not None
        arguments = [
            self.nest(call.attrs, cotangents),
            self.nest(call.attrs, results),
            *self._arguments(call, operands),
        ]
        given = self._gradient(arguments, call.attrs, functools.partial(_natural, compile))
        flat = jax.tree.leaves(given, is_leaf=lambda item: item is None)
        if len(flat) != len(operands):
            raise self.disagreement(
                "its gradient", f"an array or None for each of {len(operands)} operands", brief(given)
            )
        gradients = [
            jnp.asarray(g) if of.scalar.is_inexact and g is not None else None
            for g, of in zip(flat, call.types, strict=True)
        ]
        for position, (gradient, of) in enumerate(zip(gradients, call.types, strict=True)):
            if gradient is not None and (found := tracing.type_of(gradient, self.name)) != of:
                raise self.disagreement("its gradient", f"{of} for operand {position}", str(found))
        return tuple(gradients)

    def _run_numpy(self, where: str, call: Call, operands: Sequence[Array]) -> list[Array]:
        assert self._numpy is not None
        # Copies, since a function that writes to its argument would change the value for other nodes.
        arguments = attributes.group(self.definition.inputs, call.lengths, [np.array(array) for array in operands])
        try:
            result = self._numpy(arguments, call.attrs, functools.partial(_natural, _interpreted))
        except Exception as error:
            raise RunError(f"{where}: {describe_failure(error)}") from error
        flat = self.flatten_result(call.attrs, result, self._numpy.role)
        arrays = [self._host_array(*pair) for pair in zip(flat, call.output_scalars, strict=True)]
        self.require_agreement(call, [tracing.type_of(array, self.name) for array in arrays], self._numpy.role)
        return arrays

    def _host_array(self, given: Any, scalar: ScalarType) -> Array:
        """NumPy widens dtypes freely, so a result is converted as an input is: only if no integer changes."""
        array = np.array(given)
        is_float = array.dtype in SCALAR_OF_DTYPE and SCALAR_OF_DTYPE[array.dtype].is_float
        if is_float and scalar.is_float:
            with np.errstate(over="ignore"):
                return array.astype(scalar.dtype)
        try:
            return np.asarray(read_value(array, ArrayType((None,) * array.ndim, scalar), "the result")[0])
        except InputError as error:
            raise self.disagreement("its NumPy meaning", str(scalar), f"{array.dtype} ({error})") from None

    def _interpret(self, walk: Walk, /, *operands: Array, **_: Any) -> Value:
        call = self._call_at(walk)
        if self._numpy is not None:
            return self.nest(call.attrs, self._run_numpy(walk.where(), call, operands))
        return self.nest(call.attrs, tracing.run(walk.where(), self._jitted(call), operands, [*call.types, walk.type]))

    def _lower(self, walk: JaxWalk, /, *operands: Array, **_: Any) -> Value:
        call, where = self._call_at(walk), walk.where()
        if self._kernel is not None:
            return self.nest(call.attrs, tracing.trace(where, self._jitted(call), operands, [*call.types, walk.type]))
        results = host.call(walk, functools.partial(self._run_numpy, where, call), operands)
        if self._gradient is None:
            return self.nest(call.attrs, host.without_gradient(where, operands, results))
        return self.nest(call.attrs, self._with_gradient(call, lambda _, results: results)(operands, results))


def _interpreted(graph: Graph) -> Function:
    return lambda *inputs: evaluate(graph, inputs)


def _natural(as_function: Callable[[Graph], Function], value: Any) -> Any:
    """An attribute as kernels take it."""

    def convert(item: Any) -> Any:
        if isinstance(item, Graph):
            return as_function(item)
        return item.dtype if isinstance(item, ScalarType) else item.value if isinstance(item, TypedValue) else item

    return attributes.map_items(convert, value)
