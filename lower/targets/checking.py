"""`lower.check_target`."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from ir.core.context import Context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.tracing import trace_body
from ir.errors import InputError, RunError, brief
from ir.passes.memory import largest_values, out_of_memory
from ir.types import Type
from ir.values import Value
from ir.values.host import from_host
from lower.calls.arguments import placeholder, read_key
from lower.calls.compiler import Function, compile
from lower.calls.doubles import require_fit_for_tpu
from lower.calls.programs import OUT_OF_MEMORY
from lower.lowering.program import Program
from lower.runtime import x64
from lower.runtime.sharding import Sharding
from lower.targets.compiler import Compiler, Refused
from lower.targets.report import TargetReport

Inputs = Sequence[Value | Type] | Mapping[str, Value | Type]
_LISTED = 5


def check_target(
    model: Graph | Context | Function,
    target: str,
    inputs: Inputs | None = None,
    *,
    gradient: bool = False,
    mesh: Mapping[str, int] | None = None,
    shardings: Mapping[Any, Any] | None = None,
) -> TargetReport:
    """Compiles a model for a device that need not be there, and runs nothing. A failure is a `RunError`.

    Args:
        model: a graph, or any compiled or loaded model, whose options then hold.
        target: "a100", "h100", "tpu-v4", "tpu-v5e", "tpu-v5p" or "tpu-v6e".
        inputs: types or values, in a list or by name. By default, the declared types.
        gradient: also takes the gradient, for all trainable parameters and all inputs of floats.
        mesh: the number of devices along each axis, as in `{"data": 4}`.
        shardings: as in `lower.compile`.
    """
    with Compiler(target) as compiler:
        return report_of(compiler, model, inputs, gradient=gradient, mesh=mesh, shardings=shardings)


def report_of(
    compiler: Compiler,
    model: Graph | Context | Function,
    inputs: Inputs | None = None,
    *,
    gradient: bool = False,
    mesh: Mapping[str, int] | None = None,
    shardings: Mapping[Any, Any] | None = None,
) -> TargetReport:
    function = model if isinstance(model, Function) else compile(model)
    dispatcher = function._current()[0]
    given: Sequence[Value | Type] = [node.type for node in dispatcher.model.outline.inputs]
    if inputs is not None:
        given = function._ordered((), dict(inputs)) if isinstance(inputs, Mapping) else function._ordered(inputs, {})
    stated = _stated(mesh, shardings, dispatcher.options.sharding)
    program, donated = dispatcher.without_devices(given, stated)
    if compiler.target.platform == "tpu":
        require_fit_for_tpu(program.graph)
    attempt = functools.partial(_figures, compiler, is_narrowed=dispatcher.options.x32, gradient=gradient)
    try:
        figures = attempt(program, donated=() if gradient else donated)
    except Refused as refusal:
        if OUT_OF_MEMORY.search(str(refusal)):
            raise out_of_memory(program.graph, compiler.name, refusal) from None
        node = _first_refused(program.graph, lambda graph: attempt(program.alone(graph)))
        where = "the model, though each node does alone," if node is None else node.describe()
        raise RunError(f"{where} does not compile for {compiler.name}: {refusal}") from None
    values = [(f"{node.describe()}, {brief(node.type)}", size) for size, node in largest_values(program.graph, _LISTED)]
    devices = 1 if stated is None else stated.mesh.size
    return TargetReport(
        compiler.name, devices, device_bytes=compiler.target.memory_bytes, largest_values=values, **figures
    )


def _stated(mesh: Mapping[str, int] | None, shardings: Any, own: Sharding | None) -> Sharding | None:
    if mesh is None and shardings is None:
        return own and Sharding(own.mesh.abstract_mesh, own.specs)
    if not isinstance(mesh, Mapping) or not all(type(size) is int and size > 0 for size in mesh.values()):
        raise InputError(
            f'mesh: expected the number of devices along each axis, as in {{"data": 4}}, got {brief(mesh)}'
        )
    return Sharding(AbstractMesh(tuple(mesh.values()), tuple(mesh)), shardings or {})


def _figures(
    compiler: Compiler, program: Program, *, is_narrowed: bool, gradient: bool, donated: Sequence[int] = ()
) -> dict[str, Any]:
    graph, sharding = program.graph, program.sharding

    def placed(value: Value, name: str | None = None, position: int | None = None) -> Value:
        if sharding is None:
            return value
        return jax.tree.map(lambda x, place: x.update(sharding=place), value, sharding.of_named(name, value, position))

    def stored(of: Type, name: str | None = None) -> Value:
        return placed(from_host(placeholder(of), of), name)

    widens = not is_narrowed and not x64.is_enabled()
    with jax.enable_x64(x64.is_enabled() or widens):
        key = placed(jax.eval_shape(lambda: read_key(0, True))) if Effect.RANDOM in graph.effects else None
        parameters = {str(node.name): stored(node.type, node.name) for node in graph.parameter_nodes}
        constants = [stored(each.type) for each in program.large_constants]
        inputs = [placed(placeholder(node.type), node.name, position) for position, node in enumerate(graph.inputs)]
        run, arguments = program.run, [parameters, constants, key, inputs]
        flags: list[Any] = [False, False, None if key is None else False, [at in donated for at in range(len(inputs))]]
        if gradient:
            slopes = _floats(jax.eval_shape(x64.widened(run) if widens else run, *arguments)[0])
            run, flags = functools.partial(_with_gradient, program), [*flags, False]
            arguments.append([placed(jax.ShapeDtypeStruct(each.shape, each.dtype)) for each in slopes])
        axes = {} if sharding is None else dict(sharding.mesh.shape)
        return compiler.compile(x64.widened(run) if widens else run, arguments, axes, flags)


def _floats(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.inexact)]


def _with_gradient(program: Program, parameters: Any, constants: Any, key: Any, inputs: Any, slopes: Any) -> Any:
    def run(trained: Any, inputs: Any) -> Any:
        result, status = program.run(parameters | trained, constants, key, inputs)
        return _floats(result), (result, status)

    names = [node.name for node in program.graph.parameter_nodes if node.attrs["trainable"]]
    _, backward, outcome = jax.vjp(run, {name: parameters[name] for name in names}, inputs, has_aux=True)
    return outcome, _floats(backward(slopes))


def _first_refused(graph: Graph, attempt: Callable[[Graph], object]) -> Node | None:
    """Halves the list of distinct nodes, each of which gets inputs for its operands. Subgraphs come first."""
    nodes = (node for each in graph.reachable_graphs() for node in each.get_nodes() if node.operands)
    suspects = list({(x.op, repr(x.attrs), *(operand.type for operand in x.operands)): x for x in nodes}.values())

    def is_refused(part: Sequence[Node]) -> bool:
        def applied(*inputs: Node) -> tuple[Node, ...]:
            rest = iter(inputs)
            return tuple(inputs[0].graph.apply(x.definition, [next(rest) for _ in x.operands], x.attrs) for x in part)

        try:
            attempt(trace_body(applied, [operand.type for node in part for operand in node.operands]))
        except Refused:
            return True
        return False

    while len(suspects) > 1:
        half = math.ceil(len(suspects) / 2)
        suspects = suspects[:half] if is_refused(suspects[:half]) else suspects[half:]
    return suspects[0] if suspects and is_refused(suspects) else None
