"""An op's definition, given by keywords or through a builder, and the rules that it must meet."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ir.custom import dtypes
from ir.custom.specs import NAME, ArgSpec, AttrSpec, parse_arg, parse_attr
from ir.errors import DefinitionError, brief, count

ShapeFunction = Callable[[Any], Any]
"""Takes an `ir.ShapeContext`, and sets its outputs."""
Spec = TypeVar("Spec")

_OP_NAME = re.compile(r"[A-Z]\w*(>[A-Z]\w*)*|_.*", re.ASCII | re.DOTALL)


class Deprecation(NamedTuple):
    version: int
    explanation: str


class OpDefinition:
    """The name, attributes, inputs, outputs and flags of an op, in the grammar of TensorFlow's op definitions.

    It is validated at once, and registers nothing: `lower.register_op` does that.

    Args:
        attrs: specs such as "T: {float, double}", "N: int >= 2" or "by: float = 2".
        inputs: specs such as "x: T" or "parts: N * T". `outputs` are alike.
        shape_fn: takes an `ir.ShapeContext` and sets its outputs' shapes.
        commutative: the operands' order does not matter, so nodes that differ only in it merge.
        aggregate: the op is an associative and commutative sum of like operands.
        stateful: nodes of the op are never merged, folded, dropped or reordered.
        allows_uninitialized_input: is recorded, and has no effect.
        deprecated: a version and an explanation. Contexts from that version on refuse the op, and others warn.
    """

    def __init__(
        self,
        name: str,
        *,
        attrs: Iterable[str] = (),
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        shape_fn: ShapeFunction | None = None,
        commutative: bool = False,
        aggregate: bool = False,
        stateful: bool = False,
        allows_uninitialized_input: bool = False,
        deprecated: tuple[int, str] | None = None,
        doc: str = "",
        _earlier_faults: Sequence[str] = (),
    ) -> None:
        faults = [*_earlier_faults, *name_faults(name), *_option_faults(shape_fn, deprecated)]
        texts = _texts(attrs, "attr", faults)
        parsed = _parse_all(texts, "attr", parse_attr, faults)
        # A faulty attribute is still declared, so that its fault is not reported again at each use.
        kinds: dict[str, str | None] = {found[0]: None for text in texts if (found := re.search(NAME, text))}
        kinds.update({attr.name: attr.kind for attr in reversed(parsed)})

        def parse_args(given: Iterable[str], role: str) -> tuple[ArgSpec, ...]:
            return _parse_all(_texts(given, role, faults), role, lambda text: parse_arg(text, kinds), faults)

        self.inputs, self.outputs = parse_args(inputs, "input"), parse_args(outputs, "output")
        args = (*self.inputs, *self.outputs)
        lengths = {arg.length_attr for arg in args}
        self.attrs = tuple(_with_implicit_minimum(attr) if attr.name in lengths else attr for attr in parsed)
        faults += [*self._repeated_names(), *(f for attr in self.attrs for f in _attr_faults(attr, lengths))]
        require_no_faults(name, faults)

        self.name = name
        self.shape_fn = shape_fn
        self.commutative = bool(commutative)
        self.aggregate = bool(aggregate)
        self.stateful = bool(stateful) or any(arg.type == "resource" for arg in args)
        self.allows_uninitialized_input = bool(allows_uninitialized_input)
        self.deprecated = None if deprecated is None else Deprecation(*deprecated)
        self.doc = doc
        mentioned = {name for arg in self.inputs for name in (arg.type_attr, arg.length_attr)}
        self.inferred = frozenset(attr.name for attr in self.attrs if attr.name in mentioned)
        """The attributes that a call takes from its operands."""

    @staticmethod
    def builder(name: str) -> OpDefinitionBuilder:
        """Starts a definition in the style of TensorFlow's C API."""
        return OpDefinitionBuilder(name)

    def to_dict(self) -> dict[str, Any]:
        """The parsed specs as JSON data."""
        return {key: [spec.to_dict() for spec in getattr(self, key)] for key in ("attrs", "inputs", "outputs")}

    def _repeated_names(self) -> Iterator[str]:
        seen: dict[str, str] = {}
        for role, specs in ("attr", self.attrs), ("input", self.inputs), ("output", self.outputs):
            for spec in specs:
                if spec.name in seen:
                    yield f"{role} {spec.text!r}: the name {spec.name!r} is taken by {seen[spec.name]}"
                seen.setdefault(spec.name, f"{role} {spec.text!r}")

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(arg.text for arg in args) for args in (self.inputs, self.outputs))
        return f"<definition of {self.name}({inputs}) -> ({outputs})>"


class OpDefinitionBuilder:
    """Collects a definition, in any order. Each method returns the builder, and `build` validates."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._options: dict[str, Any] = {"attrs": [], "inputs": [], "outputs": [], "_earlier_faults": []}

    def add_attr(self, spec: str) -> OpDefinitionBuilder:
        return self._add("attrs", spec)

    def add_input(self, spec: str) -> OpDefinitionBuilder:
        return self._add("inputs", spec)

    def add_output(self, spec: str) -> OpDefinitionBuilder:
        return self._add("outputs", spec)

    def set_is_commutative(self, value: bool = True) -> OpDefinitionBuilder:
        return self._set("commutative", value)

    def set_is_aggregate(self, value: bool = True) -> OpDefinitionBuilder:
        return self._set("aggregate", value)

    def set_is_stateful(self, value: bool = True) -> OpDefinitionBuilder:
        return self._set("stateful", value)

    def set_allows_uninitialized_input(self, value: bool = True) -> OpDefinitionBuilder:
        return self._set("allows_uninitialized_input", value)

    def set_doc(self, text: str) -> OpDefinitionBuilder:
        return self._set("doc", text)

    def deprecated(self, version: int, explanation: str) -> OpDefinitionBuilder:
        return self._set_once("deprecated", (version, explanation), "the deprecation")

    def set_shape_inference_function(self, function: ShapeFunction) -> OpDefinitionBuilder:
        return self._set_once("shape_fn", function, "the shape function")

    def build(self) -> OpDefinition:
        return OpDefinition(self._name, **self._options)

    def _add(self, option: str, item: str) -> OpDefinitionBuilder:
        return self._set(option, [*self._options[option], item])

    def _set(self, option: str, value: Any) -> OpDefinitionBuilder:
        self._options[option] = value
        return self

    def _set_once(self, option: str, value: Any, what: str) -> OpDefinitionBuilder:
        if option in self._options:
            return self._add("_earlier_faults", f"{what} is set twice")
        return self._set(option, value)


def require_no_faults(name: Any, faults: Sequence[str]) -> None:
    if faults:
        listing = "".join(f"\n  {fault}" for fault in faults)
        raise DefinitionError(f"the definition of the op {brief(name)} has {count(len(faults), 'fault')}:{listing}")


def name_faults(name: Any) -> list[str]:
    if isinstance(name, str) and _OP_NAME.fullmatch(name) and name.isprintable():
        return []
    return [
        f"name {brief(name)}: expected a name like RowNorm or Vision>Patchify, or printable text that starts with '_'"
    ]


def _option_faults(shape_fn: Any, deprecated: Any) -> Iterator[str]:
    if shape_fn is not None and not callable(shape_fn):
        yield f"shape_fn: expected a function of an ir.ShapeContext, got {brief(shape_fn)}"
    match deprecated:
        case None | (int(), str()):
            pass
        case _:
            yield f"deprecated: expected a version and an explanation, as in (2, 'use Scale'), got {brief(deprecated)}"


def _texts(given: Any, role: str, faults: list[str]) -> list[str]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | dict) else None
    if items is None or not all(isinstance(item, str) for item in items):
        faults.append(f"{role}s: expected a list of strings such as ['x: float'], got {brief(given)}")
        return []
    return items


def _parse_all(texts: Sequence[str], role: str, parse: Callable[[str], Spec], faults: list[str]) -> tuple[Spec, ...]:
    specs = []
    for text in texts:
        try:
            specs.append(parse(text))
        except DefinitionError as error:
            faults.append(f"{role} {text!r}: {error}")
    return tuple(specs)


def _with_implicit_minimum(attr: AttrSpec) -> AttrSpec:
    takes_one = attr.minimum is None and attr.kind in ("int", "list(type)")
    return dataclasses.replace(attr, minimum=1) if takes_one else attr


def _attr_faults(attr: AttrSpec, lengths: set[str | None]) -> Iterator[str]:
    if attr.name.removesuffix("_ref") in dtypes.SPELLINGS:
        yield f"attr {attr.text!r}: {attr.name!r} names a dtype; choose another name"
    if (attr.is_list or attr.name in lengths) and (attr.minimum or 0) < 0:
        yield f"attr {attr.text!r}: the minimum of a length cannot be negative"
    if attr.default is not None and (violation := attr.violation(attr.default)):
        hint = "; a length is at least 1 unless it says '>= 0'" if attr.name in lengths else ""
        yield f"attr {attr.text!r}: the default does not fit: {violation}{hint}"
