"""Serving the calls of a function with `buckets`: from its inputs to a padded program, and from that to its result."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ir.core.graph import Graph
from ir.core.registry.counting import named_sizes
from ir.core.registry.operation import Effect
from ir.errors import GraphError, InputError, UnsupportedError, brief, suggest
from ir.formats.models import Instance, Static
from ir.types import TupleType, Type, is_size
from ir.types.dimensions import dimension_names, dims_of, substitute, with_named_dims
from ir.values import Array, Value, filled
from ir.values.host import to_host
from lower.calls.arguments import read_key
from lower.calls.bucketed_inputs import Given, read_fills, read_given
from lower.calls.buckets import Buckets, declared_types
from lower.calls.padded_arrays import PaddedArray, refitted_value
from lower.calls.padded_runs import Call, Outcome, PaddedRuns, Plan, Unserved
from lower.calls.programs import Specialized
from lower.calls.recent import Recent
from lower.calls.stages import refuse_ahead_of_time, require_fixed_result
from lower.runtime import x64

if TYPE_CHECKING:
    from lower.calls.dispatch import Dispatcher

_MAX_GRAPHS = 64


class Bucketed:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._model, self._options = dispatcher, dispatcher.model, dispatcher.options
        declared_types(self._model)
        inputs = dispatcher.outline.inputs
        self._types = with_named_dims([node.type for node in inputs], [node.name for node in inputs])
        self.buckets = Buckets(self._options.buckets, self._types, named_sizes(dispatcher.outline))
        self._fills = read_fills(
            self._options.pad_values, inputs, self._types, {*self.buckets.sizes, *self.buckets.automatic}
        )
        unfilled = [of for of, fill in zip(self._types, self._fills, strict=True) if fill is None]
        self._trusted = frozenset(dimension_names(self._types)).difference(dimension_names(unfilled))
        self._has_wide_input = any(of.needs_x64 for of in self._types)
        self._sources: Recent[PaddedRuns | Exception] = Recent(_MAX_GRAPHS)
        self._last: tuple[Graph, PaddedRuns] | None = None

    @functools.cached_property
    def _growths(self) -> Mapping[str, Any]:
        return self._model.growths()

    def run(self, call: Call, inputs: Sequence[Value]) -> tuple[Value, Array | None, Instance]:
        """Gives the result as users get it, but for the instance's `present`. Raises `Unserved` to have no padding."""
        if self._has_wide_input and not call.is_direct and not x64.is_enabled():
            raise Unserved
        if (given := read_given(inputs, self._types)) is None:
            raise Unserved
        plan = self._plan(given)
        if self._options.strict:
            self._dispatcher.require_foreseen(self._room(plan))
        if isinstance(runs := self._runs(inputs, plan), Exception):
            return self._run_trusting(call, given, plan, runs)
        if Effect.RANDOM in runs.instance.graph.effects:
            call = call._replace(key=read_key(call.key, call.is_direct))
        values, fills = given.values, self._fills
        if static := runs.instance.static:
            taken = [node.name not in static for node in self._dispatcher.outline.inputs]
            values, fills = (
                [x for x, is_taken in zip(each, taken, strict=True) if is_taken] for each in (values, fills)
            )
        if (
            self._trusted and not given.traced and any(type(each) is PaddedArray for each in inputs)
        ):  # What an array came padded with is not vouched for.
            values = [self._true_part(*pair, plan) for pair in zip(values, runs.instance.graph.inputs, strict=True)]
        outcome = runs.run(call, values, fills, plan)
        return self._result(outcome, bool(given.traced), runs.instance.graph), outcome.status, runs.instance

    def _true_part(self, value: Value, node: Any, plan: Plan) -> Value:
        return Outcome(value, node.type, dict(plan.sizes), None).trimmed(value, node.type)

    def _plan(self, given: Given) -> Plan:
        if given.traced:
            return Plan(given.sizes, dict(given.traced), frozenset(given.traced), self._trusted)
        capacities = self.buckets.capacities(given.sizes, self._growths)
        return Plan(given.sizes, capacities, frozenset(), self._trusted, self.buckets)

    def _room(self, plan: Plan) -> tuple[Type, ...]:
        sizes = plan.sizes | {name: room for name, room in plan.capacities.items() if isinstance(name, str)}
        return tuple(substitute(of, sizes) for of in self._types)

    def _result(self, outcome: Outcome, is_traced: bool, graph: Graph) -> Value:
        value, of, on_device = outcome.value, outcome.type, self._options.on_device
        if is_traced or on_device is True:
            return to_host(outcome.kept(value, of), of)
        require_fixed_result(outcome, graph)
        if not on_device:
            return to_host(outcome.trimmed(value, of), of)
        labels = [*(of.names or range(len(of.members)))] if isinstance(of, TupleType) else []
        for label in on_device:
            if label not in labels:
                raise InputError(
                    f"on_device: the result has no member {brief(label)}{suggest(label, map(str, labels))}"
                )
        members = zip(labels, value, of.members, strict=True)
        return to_host(
            tuple((outcome.kept if at in on_device else outcome.trimmed)(x, own) for at, x, own in members), of
        )

    def _runs(self, inputs: Sequence[Value | Type], plan: Plan) -> PaddedRuns | Exception:
        """Gives the programs of the model's graph with these sizes open, or why it has no such graph."""
        fixed = {name: size for name, size in plan.sizes.items() if name not in plan.capacities}
        key = tuple(fixed.items())
        runs = self._sources.get(key)
        static = runs.instance.static if isinstance(runs, PaddedRuns) else {}
        if values := self._model.static_values(inputs, static):
            runs = self._sources.get((key, values))
        if runs is None:
            runs = self._sources.add(key, self._opened(inputs, [substitute(of, fixed) for of in self._types], static))
            if isinstance(runs, PaddedRuns) and (values := self._model.static_values(inputs, runs.instance.static)):
                self._sources.add((key, values), runs)
        return runs

    def _opened(self, inputs: Sequence[Value | Type], types: list[Type], static: Static) -> PaddedRuns | Exception:
        try:
            instance = self._model.open_instance(inputs, types, static)
        except (InputError, UnsupportedError, GraphError) as error:
            return error.with_traceback(None)
        if self._last is None or self._last[0] is not instance.graph:
            runs = self._dispatcher.padded_runs(replace(instance, graph=self._dispatcher.callable(instance.graph)))
            self._last = instance.graph, runs
        return self._last[1]

    def _run_trusting(
        self, call: Call, given: Given, plan: Plan, refusal: Exception
    ) -> tuple[Value, Array | None, Instance]:
        """Runs a model that has a graph only for fixed sizes on padding that the user vouches for."""
        types = self._trusting_types(plan, refusal)
        declared = self._model.output_type()
        if not set(dims_of([declared])) <= {*plan.sizes, *filter(is_size, dims_of([declared]))}:
            raise UnsupportedError(f"buckets: the result holds {declared}, so it is not known where to trim it")
        parts = zip(given.values, self._fills, types, strict=True)
        padded = [to_host(refitted_value(value, filled(np, of), fill), of) for value, fill, of in parts]
        result, status, program = self._dispatcher.run_exactly(call, padded)
        if dims_of([substitute(declared, plan.sizes | plan.capacities)]) != dims_of([program.output_type]):
            raise UnsupportedError(f"buckets: a result is declared as {declared}, but is {program.output_type}")
        outcome = Outcome(result, declared, dict(plan.sizes), status)
        return to_host(outcome.trimmed(result, declared), declared), status, program.instance

    def _trusting_types(self, plan: Plan, refusal: Exception) -> tuple[Type, ...]:
        if not plan.capacities:
            raise Unserved
        if plan.traced or not self._trusted.issuperset(dim for dim in plan.capacities if isinstance(dim, str)):
            raise UnsupportedError(
                f"buckets need a graph with open sizes, but {refusal}\nLeave those dimensions out of buckets, or"
                " vouch for the padding of each input with pad_values that leave the result as it is"
            )
        return self._room(plan)

    def pad(self, inputs: Sequence[Value]) -> list[Value]:
        if (given := read_given(inputs, self._types)) is None:
            self._model.types(inputs)
            raise InputError(f"pad: expected inputs of the types ({', '.join(map(str, self._types))})")
        plan = Plan(given.sizes, self.buckets.capacities(given.sizes))
        fixed = {name: size for name, size in plan.sizes.items() if name not in plan.capacities}
        outcome, padded = Outcome(None, TupleType(()), dict(plan.sizes), None), []
        for value, fill, of, room in zip(given.values, self._fills, self._types, self._room(plan), strict=True):
            padded.append(
                to_host(outcome.kept(refitted_value(value, filled(np, room), fill), substitute(of, fixed)), of)
            )
        return padded

    def warmup(self, chosen: Mapping[str, int]) -> Iterator[tuple[tuple[Type, ...], Specialized | None]]:
        """Gives the types of each kind of call that these sizes stand for, and its program if that is a padded one."""
        for capacities in self.buckets.foreseen(chosen, self._growths):
            plan = Plan(dict(chosen), capacities, frozenset(), self._trusted)
            types = self._room(plan)
            try:
                if isinstance(runs := self._runs(types, plan), Exception):
                    yield self._trusting_types(plan, runs), None
                elif len(runs.stages) > 1:
                    refuse_ahead_of_time(runs.instance.graph)
                else:
                    yield types, runs.find(runs.stages[0], plan, True, is_warm=True).program
            except Unserved:
                yield tuple(substitute(of, chosen) for of in self._types), None
