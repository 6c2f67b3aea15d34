"""One direction of one layer of an RNN, a GRU or an LSTM: one product for the inputs of all steps, and then a scan."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from ir.core.node import Node
from ir.core.registry.attributes import coercion_for
from ir.core.registry.operation import Attrs, Effect
from ir.core.registry.signature import SignatureOp, composite
from ir.core.registry.table import register
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief, count, suggest
from ir.ops.common import FLOATS, require_kind
from ir.ops.layers import linear
from ir.ops.products import contracted
from ir.padding.padder import Padder
from ir.padding.rules import pads_by
from ir.padding.values import Padded, check_indices
from ir.types import ArrayType, Dim, TupleType, Type, i32
from ir.types.dimensions import product, size, types_agree
from ir.types.formulas import Formula

State = tuple[Node, ...]

_ABSENT = TupleType(())
"""The type of an optional operand that is left out before one that is given."""

# Each function takes its numbers after its operand.
_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "relu": lambda x: x.relu(),
    "tanh": lambda x: x.tanh(),
    "sigmoid": lambda x: x.sigmoid(),
    "softsign": lambda x: x.softsign(),
    "softplus": lambda x: x.softplus(),
    "elu": lambda x, alpha: x.elu(alpha=alpha),
    "leaky_relu": lambda x, slope: x.leaky_relu(slope=slope),
    "thresholded_relu": lambda x, threshold: (x > threshold).where(x, 0),
    "hard_sigmoid": lambda x, slope, offset: x.hard_sigmoid(slope=slope, offset=offset),
    "affine": lambda x, slope, offset: x * slope + offset,
    "scaled_tanh": lambda x, height, slope: (x * slope).tanh() * height,
}

Function = str | tuple[str | float, ...]


def _as_activation(given: object) -> Function:
    name, *numbers = given if isinstance(given, tuple | list) and given else [given]
    if not isinstance(name, str) or name not in _FUNCTIONS:
        raise GraphError(f"there is no activation {brief(name)}{suggest(name, _FUNCTIONS)}")
    _, *wanted = inspect.signature(_FUNCTIONS[name]).parameters
    if len(numbers) != len(wanted):
        raise GraphError(f"expected ({', '.join([repr(name), *wanted])}), got {brief(given)}")
    return (name, *map(coercion_for(float), numbers)) if numbers else name


Activation = Annotated[Function, _as_activation]
"""The name of a function, or a tuple of its name and its numbers."""


class _Recurrence(SignatureOp):
    """An op of which any optional operand may be left out. An empty tuple takes the place of one that is not last."""

    def __init__(self, name: str, type_rule: Callable[..., Type]) -> None:
        super().__init__(name, type_rule, effects=self._fails_with_lengths, traits=Trait.HALF_INSIDE | Trait.OWN_KERNEL)
        parameters = inspect.signature(type_rule).parameters.values()
        self.operands = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
        shown = self.__signature__.parameters.values()
        by_keyword = [each if each.name in self.operands else each.replace(kind=each.KEYWORD_ONLY) for each in shown]
        self.__signature__ = self.__signature__.replace(parameters=by_keyword)

    def _fails_with_lengths(self, node: Node) -> Effect:
        given = dict(zip(self.operands, node.operands, strict=False))
        return Effect.FAILS if "lengths" in given and given["lengths"].type != _ABSENT else Effect.PURE

    def split_arguments(self, args: Sequence[Any], keywords: Attrs) -> tuple[list[Any], Attrs]:
        given = dict(zip(self.operands, args, strict=False))
        if len(args) > len(given) or given.keys() & keywords.keys():
            raise GraphError(f"{self.function_name}({self.signature()}) got too many arguments")
        given.update(keywords)
        operands = [given.pop(name, None) for name in self.operands]
        while operands and operands[-1] is None:
            operands.pop()
        return operands, given


def _recurrence(name: str) -> Callable[[Callable[..., Type]], SignatureOp]:
    return lambda type_rule: register(_Recurrence(name, type_rule))


@_recurrence("RNN")
def rnn(
    a: ArrayType,
    weight_ih: ArrayType,
    weight_hh: ArrayType,
    bias_ih: Type | None = None,
    bias_hh: Type | None = None,
    hidden: Type | None = None,
    lengths: Type | None = None,
    *,
    reverse: bool = False,
    batch_first: bool = False,
    activations: tuple[Activation, ...] = ("tanh",),
    clip: float | None = None,
) -> Type:
    """One layer of PyTorch's `RNN`: `h = tanh(linear(x, weight_ih, bias_ih) + linear(h, weight_hh, bias_hh))`.

    `a` is `[steps, batch, features]`, or `[batch, steps, features]` with `batch_first`. The result is a pair: `h` after
    each step, laid out likewise, and the last `h`, `[batch, size]`. Any optional operand may be left out. `hidden` is
    the first `h`, by default 0. `reverse` goes from the last step to the first; a bidirectional layer is two nodes.

    `lengths` has an integer for each sequence. Past its length a sequence keeps its state and gives 0, so in reverse it
    starts at its own end. A length that is not from 0 to `steps` fails the run.

    `activations` replaces the functions. Each is "relu", "tanh", "sigmoid", "softsign", "softplus", `("elu", alpha)`,
    `("leaky_relu", slope)`, `("thresholded_relu", threshold)`, `("hard_sigmoid", slope, offset)`,
    `("affine", slope, offset)` or `("scaled_tanh", height, slope)`. `clip` bounds the size of their operands.
    """
    _check_functions(activations, 1, clip)
    return TupleType(_layer_types(1, a, weight_ih, weight_hh, bias_ih, bias_hh, hidden, lengths, batch_first))


@_recurrence("GRU")
def gru(
    a: ArrayType,
    weight_ih: ArrayType,
    weight_hh: ArrayType,
    bias_ih: Type | None = None,
    bias_hh: Type | None = None,
    hidden: Type | None = None,
    lengths: Type | None = None,
    *,
    reverse: bool = False,
    batch_first: bool = False,
    activations: tuple[Activation, ...] = ("sigmoid", "tanh"),
    clip: float | None = None,
    gate_order: Literal["rzn", "zrn"] = "rzn",
    reset_after: bool = True,
) -> Type:
    """One layer of PyTorch's `GRU`, with the operands, the result and the first attributes of `rnn`.

    Weights and biases stack the reset gate `r`, the update gate `z` and the candidate `n`, in `gate_order`. The
    activations are that of the gates and that of the candidate. Without `reset_after`, the reset gate scales `h` before
    its product with `weight_hh`, instead of that product and its bias.
    """
    _check_functions(activations, 2, clip)
    return TupleType(_layer_types(3, a, weight_ih, weight_hh, bias_ih, bias_hh, hidden, lengths, batch_first))


@_recurrence("LSTM")
def lstm(
    a: ArrayType,
    weight_ih: ArrayType,
    weight_hh: ArrayType,
    bias_ih: Type | None = None,
    bias_hh: Type | None = None,
    hidden: Type | None = None,
    cell: Type | None = None,
    lengths: Type | None = None,
    peepholes: Type | None = None,
    *,
    reverse: bool = False,
    batch_first: bool = False,
    activations: tuple[Activation, ...] = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
    gate_order: Literal["ifgo", "iofg"] = "ifgo",
    coupled: bool = False,
) -> Type:
    """One layer of PyTorch's `LSTM`, as `(outputs, (hidden, cell))`. It shares its operands and attributes with `rnn`.

    Weights and biases stack the input gate `i`, the forget gate `f`, the candidate `g` and the output gate `o`, in
    `gate_order`. `cell` is the first cell state, by default 0. The activations are that of the gates, that of the
    candidate and that of the cell state, which `clip` leaves alone. With `coupled`, the forget gate is `1 - i`.

    `peepholes` stacks a vector for each of the three gates, in the same order. A gate adds its product with the cell
    state: the old one for `i` and `f`, and the new one for `o`.
    """
    _check_functions(activations, 3, clip)
    outputs, state = _layer_types(4, a, weight_ih, weight_hh, bias_ih, bias_hh, hidden, lengths, batch_first)
    _require_type("cell", cell, state)
    _require_type("peepholes", peepholes, a.with_shape([product([3, state.shape[1]])]))
    return TupleType((outputs, TupleType((state, state))))


def _check_functions(activations: Sequence[Function], wanted: int, clip: float | None) -> None:
    if len(activations) != wanted:
        raise GraphError(f"expected {count(wanted, 'activation')}, got {len(activations)}")
    if clip is not None and not clip >= 0:
        raise GraphError(f"clip must be at least 0, got {clip}")


def _layer_types(
    gates: int,
    a: ArrayType,
    weight_ih: ArrayType,
    weight_hh: ArrayType,
    bias_ih: Type | None,
    bias_hh: Type | None,
    hidden: Type | None,
    lengths: Type | None,
    batch_first: bool,
) -> tuple[ArrayType, ArrayType]:
    """The type of the outputs, and that of a state."""
    require_kind(a, FLOATS)
    if a.rank != 3:
        raise GraphError(f"expected an input [{'batch, steps' if batch_first else 'steps, batch'}, features], got {a}")
    if weight_hh.rank != 2:
        raise GraphError(f"expected a matrix for 'weight_hh', got {weight_hh}")
    batch, width = a.shape[0 if batch_first else 1], weight_hh.shape[1]
    rows = product([gates, width])
    _require_type("weight_hh", weight_hh, a.with_shape([rows, width]))
    _require_type("weight_ih", weight_ih, a.with_shape([rows, a.shape[2]]))
    _require_type("bias_ih", bias_ih, a.with_shape([rows]))
    _require_type("bias_hh", bias_hh, a.with_shape([rows]))
    _require_type("hidden", hidden, a.with_shape([batch, width]))
    if isinstance(lengths, ArrayType) and lengths.scalar.is_integer and lengths.scalar.bits <= 64:
        _require_type("lengths", lengths, lengths.with_shape([batch]))
    elif lengths not in (None, _ABSENT):
        raise GraphError(f"expected integers of at most 64 bits for 'lengths', got {lengths}")
    return a.with_shape([*a.shape[:2], width]), a.with_shape([batch, width])


def _require_type(name: str, given: Type | None, wanted: ArrayType) -> None:
    if given is not None and given != _ABSENT and not types_agree(given, wanted):
        raise GraphError(f"expected {wanted} for {name!r}, got {given}")


def _present(optional: Sequence[Node], number: int) -> list[Node | None]:
    """All of an op's optional operands, with None for each that is left out."""
    return [None if each.type == _ABSENT else each for each in optional] + [None] * (number - len(optional))


def _activate(function: Function, x: Node, clip: float | None) -> Node:
    if clip is not None:  # As `torch.clamp`, with a gradient of 1 at the bounds.
        x = (x < -clip).where(-clip, (x > clip).where(clip, x))
    name, *numbers = [function] if isinstance(function, str) else function
    return _FUNCTIONS[str(name)](x, *numbers)


def _parts(x: Node, names: str) -> dict[str, Node]:
    width = size(x.shape[-1]) // len(names)
    return {name: x[..., i * width : (i + 1) * width] for i, name in enumerate(names)}


def _projected(a: Node, weight: Node, batch_first: bool, *biases: Node | None) -> Node:
    """What the inputs add to the gates, with the steps first."""
    terms = [bias for bias in biases if bias is not None]
    steps = a.permute_axes([1, 0, 2]) if batch_first else a
    return linear(steps, weight, sum(terms[1:], terms[0]) if terms else None)


def _scan(
    advance: Callable[[State, Node], State],
    projected: Node,
    first: Sequence[Node | None],
    width: Dim,
    lengths: Node | None,
    reverse: bool,
    batch_first: bool,
) -> tuple[Node, Node]:
    """The first member of the state after each step, and the last state."""
    graph, (steps, batch, _) = projected.graph, projected.shape
    state = tuple(graph.zeros(projected.scalar[batch, width]) if each is None else each for each in first)
    scanned = [projected] if lengths is None else [projected, _live_steps(lengths, steps)]

    def step(carried: Node, element: Node) -> tuple[State, Node]:
        before = tuple(carried)
        after = advance(before, element[0])
        if lengths is None:
            return after, after[0]
        is_live = element[1][:, None]
        return tuple(map(is_live.where, after, before)), is_live.where(after[0], 0)

    last, vector = graph.iterate(step, state, graph.zip(each.array_to_vector() for each in scanned), reverse=reverse)
    outputs = vector.vector_to_array()
    return outputs.permute_axes([1, 0, 2]) if batch_first else outputs, last


def _live_steps(lengths: Node, steps: Dim) -> Node:
    """Bits `[steps, batch]`. Counting them checks the lengths, even against a number of steps that is symbolic."""
    lengths = lengths.cast(i32) if lengths.scalar.bits < 32 else lengths
    is_live = lengths.graph.arange(steps, lengths.scalar)[:, None] < lengths
    all_fit = is_live.cast(lengths.scalar).sum([0]).equal(lengths).all()
    return lengths.graph.assert_(f"a sequence length is not from 0 to {steps}", all_fit, is_live)


@composite(rnn)
def _rnn(
    a: Node,
    weight_ih: Node,
    weight_hh: Node,
    *optional: Node,
    reverse: bool,
    batch_first: bool,
    activations: Sequence[Function],
    clip: float | None,
) -> tuple[Node, Node]:
    bias_ih, bias_hh, hidden, lengths = _present(optional, 4)

    def advance(state: State, projected: Node) -> State:
        return (_activate(activations[0], projected + linear(state[0], weight_hh), clip),)

    projected = _projected(a, weight_ih, batch_first, bias_ih, bias_hh)
    outputs, last = _scan(advance, projected, [hidden], weight_hh.shape[1], lengths, reverse, batch_first)
    return outputs, last[0]


@composite(gru)
def _gru(
    a: Node,
    weight_ih: Node,
    weight_hh: Node,
    *optional: Node,
    reverse: bool,
    batch_first: bool,
    activations: Sequence[Function],
    clip: float | None,
    gate_order: str,
    reset_after: bool,
) -> tuple[Node, Node]:
    bias_ih, bias_hh, hidden, lengths = _present(optional, 4)
    gated = 2 * size(weight_hh.shape[1])
    for_gates, for_candidate = weight_hh[:gated], weight_hh[gated:]

    def advance(state: State, projected: Node) -> State:
        (h,) = state
        recurrent = linear(h, weight_hh if reset_after else for_gates)
        if reset_after and bias_hh is not None:
            recurrent += bias_hh
        gates = _parts(_activate(activations[0], projected[:, :gated] + recurrent[:, :gated], clip), gate_order[:2])
        recalled = gates["r"] * recurrent[:, gated:] if reset_after else linear(gates["r"] * h, for_candidate)
        candidate = _activate(activations[1], projected[:, gated:] + recalled, clip)
        return ((1 - gates["z"]) * candidate + gates["z"] * h,)

    projected = _projected(a, weight_ih, batch_first, bias_ih, None if reset_after else bias_hh)
    outputs, last = _scan(advance, projected, [hidden], weight_hh.shape[1], lengths, reverse, batch_first)
    return outputs, last[0]


@composite(lstm)
def _lstm(
    a: Node,
    weight_ih: Node,
    weight_hh: Node,
    *optional: Node,
    reverse: bool,
    batch_first: bool,
    activations: Sequence[Function],
    clip: float | None,
    gate_order: str,
    coupled: bool,
) -> tuple[Node, Node]:
    bias_ih, bias_hh, hidden, cell, lengths, peepholes = _present(optional, 6)
    peeks = {} if peepholes is None else _parts(peepholes, gate_order.replace("g", ""))

    def advance(state: State, projected: Node) -> State:
        h, c = state
        sums = _parts(projected + linear(h, weight_hh), gate_order)

        def gate(name: str, memory: Node) -> Node:
            return _activate(activations[0], sums[name] + peeks[name] * memory if peeks else sums[name], clip)

        admitted = gate("i", c)
        kept = 1 - admitted if coupled else gate("f", c)
        c = kept * c + admitted * _activate(activations[1], sums["g"], clip)
        return gate("o", c) * _activate(activations[2], c, None), c

    projected = _projected(a, weight_ih, batch_first, bias_ih, bias_hh)
    return _scan(advance, projected, [hidden, cell], weight_hh.shape[1], lengths, reverse, batch_first)


def _padded_layer(p: Padder, *operands: Padded, batch_first: bool, **attrs: Any) -> Node:
    """A padded step is one past each sequence's length."""
    op = p.node.definition
    assert isinstance(op, _Recurrence)
    a, weight_ih, weight_hh, *optional = operands
    weight_hh.require_fixed([0, 1], "the size of the state")
    given = {name: each for name, each in zip(op.operands[3:], optional, strict=False) if each.type != _ABSENT}
    nodes, (steps, batch) = {name: each.node for name, each in given.items()}, a.shape[:2][:: -1 if batch_first else 1]
    if "lengths" in given:
        nodes["lengths"] = given["lengths"].filled(0).node
        check_indices(given["lengths"], steps + 1, f"a sequence length is not from 0 to {steps}")
    elif isinstance(steps, Formula):
        nodes["lengths"] = p.sizes.value(steps).broadcast_to([p.sizes.capacity(batch)])
    inputs, weight = contracted(a, -1, weight_ih, -1)
    return p.apply(inputs, weight, weight_hh, *(nodes.get(name) for name in op.operands[3:]))


pads_by(_padded_layer, rnn, gru, lstm)
