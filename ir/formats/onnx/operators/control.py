"""`If`, `Loop` and `Scan`.

Each becomes a branch or a loop of ours. Where shapes would vary between branches or steps, or a body needs the value
of a loop variable, the condition or the trip count must be known instead, and the taken path is spelled out.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ir import limits
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import GraphError, UnsupportedError
from ir.formats.onnx.operators.common import cast, flip, move_axis, require
from ir.formats.onnx.operators.counters import steps_allowed
from ir.formats.onnx.sizes import as_size, elements, is_formula, prefer_known
from ir.formats.onnx.table import Anything, Site, translates
from ir.formats.onnx.values import (
    NeedsValues,
    Tensor,
    Unknown,
    Value,
    building,
    known_value,
    layout_of,
    map_tensors,
    pack,
    require_known,
    unpack,
)
from ir.types import Type, bit, i64
from ir.types.dimensions import types_agree
from ir.types.formulas import maximum, minimum

MAX_BOUNDED_STEPS = 2**16
"""Exporters write a huge trip count for none, and a bounded loop's gradient takes time in step with its bound."""

_unrolled_steps: ContextVar[Iterator[int] | None] = ContextVar("unrolled_steps", default=None)
"""Counts for the outermost loop that is being unrolled and for all inside it, whose steps multiply."""

_TRUE = Tensor(np.array(True))


class _Varies(Exception):
    """The subgraph does not fit a branch or a loop of ours."""


class _Ends(Exception):
    def __init__(self, steps: Any) -> None:
        """`steps` is the number that the body's condition allows, or None if only a run can tell."""
        self.steps = steps


def _results(node: Node, layouts: Sequence[Any]) -> list[Any]:
    """Bare nodes, so that the scope notes what they follow from."""
    return list(map_tensors(lambda tensor: tensor.node, unpack(node, tuple(layouts))))


def _truth(condition: Value) -> Node:
    require(isinstance(condition, Tensor) and condition.scalar is bit, "a condition must be a tensor of one bool")
    return pack(condition).reshape([])


def _agree(first: Any, second: Any) -> bool:
    """Whether two layouts may be the same."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_agree, first, second))
    return types_agree(first, second) if isinstance(first, Type) and isinstance(second, Type) else first == second


def _is_true(condition: Value) -> bool:
    return isinstance(condition, Tensor) and condition.known is not None and bool(condition.known.item())


@translates("If", note="branches of different shapes need a condition that is known or part of the signature")
def if_then_else(condition: Tensor, *, then_branch: Any, else_branch: Any) -> list[Any]:
    layouts = []

    def traced(branch: Callable[[], tuple[Value, ...]]) -> Callable[[], Node]:
        def run() -> Node:
            outputs = branch()
            layouts.append(layout_of(outputs))
            require(_agree(layouts[-1], layouts[0]), f"the branches give {layouts[0]} and {layouts[-1]}")
            return pack(outputs)

        return run

    if condition.known is None:
        try:
            return _results(building().cond(_truth(condition), traced(then_branch), traced(else_branch)), layouts[0])
        except GraphError as error:  # The branch that does not fit these shapes may be one that never runs on them.
            require_known([condition], f"the condition (as {error})")
    return list((then_branch if known_value(condition, "the condition").item() else else_branch)())


class _Loop:
    def __init__(self, body: Any, state: tuple[Value, ...], obeys_body: bool) -> None:
        self.body, self.state, self.layouts = body, state, layout_of(state)
        self.obeys_body = obeys_body
        self.variables = Unknown("the loop's variables")
        self.has_scans = len(body.body.outputs) > 1 + len(state)
        require(len(body.body.inputs) == 2 + len(state), f"the body must take {2 + len(state)} inputs")

    def step(self, number: Node | int, state: Sequence[Value]) -> tuple[Value, tuple[Value, ...], tuple[Value, ...]]:
        """The condition, the next state and the scan outputs. A step runs only while the condition is true."""
        names, declared = self.body.body.inputs, self.body.body.declared
        number_shape, truth_shape = ([1] * len(declared[name].tensor_type.shape.dim) for name in names[:2])
        counter = Tensor(np.full(number_shape, number if isinstance(number, int) else 0, np.int64))
        if isinstance(number, Node) and names[0] in self.body.body.reads:  # Or the graph need hold no `i64`.
            counter = Tensor(cast(number, i64).reshape(number_shape), (self.variables,))
        goes_on, *rest = self.body(counter, Tensor(np.full(truth_shape, True)), *state)
        return goes_on if self.obeys_body else _TRUE, tuple(rest[: len(state)]), tuple(rest[len(state) :])

    def traced_step(self, number: Node, state: Sequence[Value]) -> tuple[Value, tuple[Value, ...], tuple[Value, ...]]:
        try:
            goes_on, after, scans = self.step(number, state)
        except NeedsValues as needs:
            if self.variables not in needs.unknowns:
                raise
            raise _Varies(f"{needs.__notes__[0]} needs {needs.reason}") from None
        except GraphError as error:  # Which is no fault if the loop takes no step.
            raise _Varies(str(error)) from None
        if layout_of(after) != self.layouts:
            raise _Varies(f"its state changes from {self.layouts} to {layout_of(after)}")
        return goes_on, after, scans

    def unpacked(self, state: Node) -> tuple[Value, ...]:
        return tuple(unpack(state, self.layouts, self.variables))

    def counted(self, bound: Any, start: Any) -> list[Any] | None:
        """A scan, if formulas give the trip count, the first condition, and the step at which the body stops."""
        try:
            return self.scanned(0 if bound is None else bound * start, start, is_endless=bound is None and start != 0)
        except _Ends as ends:
            return None if ends.steps is None else self.scanned(minimum(ends.steps, *filter(None, [bound])))

    def scanned(self, steps: Any, start: Any = None, is_endless: bool = False) -> list[Any]:
        """With the first condition as `start`, this raises `_Ends` if the body may end the loop."""

        def body(state: Node, number: Node) -> tuple[Node, Node]:
            before = self.unpacked(state)
            goes_on, after, scans = self.traced_step(number, before)
            if start is not None and (is_endless or (steps != 0 and not _is_true(goes_on))):
                _truth(goes_on)
                assert isinstance(goes_on, Tensor)
                raise _Ends(steps_allowed(goes_on, number, self.state, before, after, start))
            return pack(after), pack(scans)

        with building().atomically():
            state, scans = building().iterate(body, pack(self.state), building().arange(n=steps).array_to_vector())
        return [*_results(state, self.layouts), *_stacked(scans)]

    def counted_by_running(self, trips: Tensor | None, condition: Tensor) -> list[Any]:
        """Runs the loop twice: once for the size of its scan outputs, and once to fill them."""
        loop = self.while_loop(trips, condition)
        if loop.effects & (Effect.RANDOM | Effect.ORDERED):
            raise UnsupportedError("the length of its scan outputs depends on data, and its body draws random numbers")
        return self.scanned(as_size(loop[0]))

    def while_loop(self, trips: Tensor | None, condition: Tensor) -> Node:
        """Gives the number of steps, the last condition and the state."""
        known = None if trips is None or trips.known is None else max(int(trips.known.item()), 0)
        is_endless = trips is None or (known is not None and known >= 2**31 - 1)
        limit = None if trips is None or is_endless else trips.node.reshape([]) if known is None else known

        def holds(carried: Node) -> Node:
            return carried[1] if limit is None else carried[1] & (carried[0] < limit)

        def body(carried: Node) -> tuple[Node, Node, Node]:
            goes_on, after, _ = self.traced_step(carried[0], self.unpacked(carried[2]))
            return carried[0] + 1, _truth(goes_on), pack(after)

        start = limit * 0 if isinstance(limit, Node) else building().constant(0)
        bound = known if known is not None and known <= MAX_BOUNDED_STEPS else None
        return building().while_loop(holds, body, (start, _truth(condition), pack(self.state)), max_steps=bound)

    def unrolled(self, trips: Tensor | None, goes_on: Any, why: str) -> list[Any]:
        reason = f"the number of steps (as {why})"
        state, scans = self.state, []
        token = _unrolled_steps.set(steps := _unrolled_steps.get() or itertools.count())
        try:
            for number in itertools.count() if trips is None else range(known_value(trips, reason).item()):
                if not known_value(goes_on, reason).item():
                    break
                if next(steps) >= limits.unrolled_steps:
                    excess = f"over {limits.unrolled_steps:,} steps; {limits.advice('unrolled_steps')}"
                    raise UnsupportedError(f"it must be unrolled, as {why}, but takes {excess}")
                goes_on, state, outputs = self.step(number, state)
                scans.append(outputs)
        finally:
            _unrolled_steps.reset(token)
        require(bool(scans) or not self.has_scans, f"it takes no step, and its outputs have no shape, as {why}")
        columns = ([pack(each)[None] for each in column] for column in zip(*scans, strict=True))
        return [*state, *map(building().concatenate, columns)]


def _stacked(vector: Node) -> list[Node]:
    """The arrays that a vector of tuples consists of."""
    members = range(len(vector.type.members[0].members))
    return [building().map(operator.itemgetter(position), vector).vector_to_array() for position in members]


@translates("Loop", note="a state that changes its shape needs a number of steps that is known or in the signature")
def loop(trips: Tensor | None = None, condition: Tensor | None = None, *state: Anything, body: Any) -> list[Any]:
    # Without a condition, ONNX makes it a plain `for` loop.
    runner, condition = _Loop(body, state, condition is not None or trips is None), condition or _TRUE
    bound, start = None if trips is None else maximum(elements(trips)[0], 0), elements(condition)[0]
    bound = None if isinstance(bound, int) and bound >= 2**31 - 1 else bound
    try:
        if is_formula(bound) and is_formula(start) and (outputs := runner.counted(bound, start)) is not None:
            return outputs
        if not runner.has_scans:
            with building().atomically():
                return _results(runner.while_loop(trips, condition)[2], runner.layouts)
    except _Varies as varies:
        return runner.unrolled(trips, condition, str(varies))
    prefer_known([each for each in (trips, condition) if each is not None], "the length of its scan outputs")
    try:
        with building().atomically():
            return runner.unrolled(trips, condition, "it has scan outputs, and its body may end it")
    except UnsupportedError as refusal:
        try:
            return runner.counted_by_running(trips, condition)
        except _Varies:
            raise refusal from None


@translates("Scan", note="at opset 8, without sequence_lens")
def scan(
    site: Site,
    *inputs: Anything,
    body: Any,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Node]:
    if site.version == 8:
        if inputs[0] is not None:
            raise UnsupportedError("sequence_lens is not supported; convert the model to opset 9")
        return _batched_scan([pack(each) for each in inputs[1:]], body, num_scan_inputs, directions)
    require(0 < num_scan_inputs <= len(inputs), f"num_scan_inputs is {num_scan_inputs}, for {len(inputs)} inputs")
    state, scanned = inputs[:-num_scan_inputs], [pack(each) for each in inputs[-num_scan_inputs:]]
    layouts = _layouts(scanned, scan_input_axes, scan_input_directions)
    scanned = [flip(move_axis(x, axis, 0), 0) if back else move_axis(x, axis, 0) for x, axis, back in layouts]
    final, outputs = _scan(body, [pack(each) for each in state], scanned)
    layouts = _layouts(outputs, scan_output_axes, scan_output_directions)
    return [*final, *(move_axis(flip(x, 0) if back else x, 0, axis) for x, axis, back in layouts)]


def _layouts(arrays: Sequence[Node], axes: Sequence[int], directions: Sequence[int]) -> list[tuple[Node, int, int]]:
    return list(zip(arrays, axes or [0] * len(arrays), directions or [0] * len(arrays), strict=True))


def _scan(body: Any, state: Sequence[Node], scanned: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    variables = (Unknown("the scan's variables", "the state or the elements of a Scan"),)

    def step(carried: Node, elements: Node) -> tuple[Node, Node]:
        outputs = body(*(Tensor(each, variables) for each in (*carried, *elements)))
        return pack(outputs[: len(state)]), pack(outputs[len(state) :])

    final, outputs = building().iterate(step, tuple(state), building().zip(x.array_to_vector() for x in scanned))
    return list(final), _stacked(outputs)


def _batched_scan(inputs: Sequence[Node], body: Any, scanned: int, directions: Sequence[int]) -> list[Node]:
    def sample(nothing: Node, row: Node) -> tuple[Node, tuple[Node, ...]]:
        values = list(row)
        sequences = [flip(x, 0) if back else x for x, _, back in _layouts(values[-scanned:], (), directions)]
        final, outputs = _scan(body, values[:-scanned], sequences)
        return nothing, (*final, *outputs)

    return _stacked(building().iterate(sample, (), building().zip(x.array_to_vector() for x in inputs))[1])
