"""Seeded random well-typed graphs, with inputs on which none of their checks fails.

Floats that feed other nodes are small whole numbers, so rounding cannot flip a comparison or a branch. Results
that do round, such as those of `exp`, go straight to the output.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import ir
from ir import ops
from ir.types import SCALAR_TYPES
from ir.values import build_value, from_integers
from ir.values.host import to_host
from tests.support.trees import assert_trees_equal

__all__ = ["ALL_SCALARS", "NARROW_SCALARS", "Case", "assert_trees_equal", "random_case", "random_value"]

ALL_SCALARS = tuple(scalar for scalar in SCALAR_TYPES.values() if not scalar.is_complex and not scalar.is_narrow)
NARROW_SCALARS = tuple(scalar for scalar in ALL_SCALARS if scalar.bits <= 32)
LARGEST_FLOAT = 4
MAX_ELEMENTS = 200
MAX_DEPTH = 2


class Case(NamedTuple):
    graph: ir.Graph
    inputs: list


def random_case(seed, *, steps=20, scalars=ALL_SCALARS, draws=True):
    """A graph of `steps` moves, each of a few nodes. If it may draw, give every engine the same `key=`."""
    rng = random.Random(seed)
    graph = ir.create_context().create_graph()
    grower = _Grower(rng, graph, rng.sample(scalars, min(3, len(scalars))), draws)
    for i in range(3):
        grower.pool.append(graph.input(grower.type(depth=i), f"x{i}"))
    weight_type = grower.array_type()
    grower.pool.append(graph.parameter("weight", random_value(rng, weight_type), weight_type))
    graph.set_output_node(grower.grow(steps)).finalize().set_as_main()
    return Case(graph, [random_value(rng, node.type) for node in graph.inputs])


def random_value(rng, of):
    """A value as users hold it, from a `random.Random`. Integers favour their type's limits and small numbers."""

    def element(scalar):
        if scalar.is_float:
            return rng.randint(-LARGEST_FLOAT, LARGEST_FLOAT)
        return rng.choice([scalar.min, scalar.max, rng.randint(-2, 5), rng.randint(0, 2), rng.getrandbits(128)])

    def leaf(stored):
        numbers = np.array([element(stored.scalar) for _ in range(math.prod(stored.shape))], object)
        numbers = numbers.reshape(stored.shape)
        if stored.scalar.is_float:
            return numbers.astype(float).astype(stored.scalar.dtype)
        return from_integers(numbers, stored.scalar)

    return to_host(build_value(of, leaf), of)


def _tamed(node):
    return node.clip(-LARGEST_FLOAT, LARGEST_FLOAT) if node.scalar.is_float else node


class _Grower:
    """Adds moves to one graph or body. Each move gives a node, which later moves may use."""

    def __init__(self, rng, graph, scalars, draws, pool=(), depth=0):
        self.rng, self.graph, self.scalars, self.draws, self.depth = rng, graph, scalars, draws, depth
        self.pool = list(pool)
        self.rounded = []

    def grow(self, steps):
        """The tuple of most results that nothing uses. The others stay dead."""
        moves = [getattr(self, name) for name in sorted(vars(_Grower)) if name.startswith("move_")]
        moves += [self.move_binary, self.move_binary, self.move_rearrange]
        made = []
        while len(made) < steps:
            if (node := self.rng.choice(moves)()) is not None:
                made.append(node)
                if all(math.prod(leaf.shape) <= MAX_ELEMENTS for leaf in node.type.leaves()):
                    self.pool.append(node)
        used = {operand for node in made[-1].graph.get_nodes() for operand in node.operands}
        kept = [node for node in made[:-1] if node not in used and self.chance(0.9)]
        return (*kept, made[-1], *self.rounded)

    # Choosing types and operands

    def chance(self, probability):
        return self.rng.random() < probability

    def dim(self):
        return 0 if self.chance(0.04) else self.rng.randint(1, 4)

    def shape(self, least=0):
        return tuple(self.dim() for _ in range(self.rng.randint(least, 3)))

    def array_type(self):
        return self.rng.choice(self.scalars)[self.shape()]

    def type(self, depth):
        if depth == 0 or self.chance(0.3):
            return self.array_type()
        members = [self.type(depth - 1) for _ in range(self.rng.randint(0, 2))]
        named = ir.named_tuple_type(zip("za", members, strict=False))
        return self.rng.choice([ir.vector_type(self.dim(), self.type(depth - 1)), ir.tuple_type(members), named])

    def pick(self, accepts):
        """A recent node whose type is accepted, or None."""
        fitting = [node for node in self.pool if accepts(node.type)]
        return self.rng.choice(fitting[-5:]) if fitting else None

    def array(self, least=0):
        found = self.pick(lambda t: isinstance(t, ir.ArrayType) and t.rank >= least)
        return self.of_type(self.rng.choice(self.scalars)[self.shape(least)]) if found is None else found

    def of_type(self, wanted):
        if self.chance(0.8) and (found := self.pick(lambda t: t == wanted)) is not None:
            return found
        if isinstance(wanted, ir.ArrayType) and self.chance(0.7):
            source = self.pick(lambda t: isinstance(t, ir.ArrayType) and 0 not in t.shape)
            if source is not None:
                places = np.array([self.rng.randrange(math.prod(source.shape)) for _ in range(math.prod(wanted.shape))])
                taken = source.flatten().gather(places.astype(np.int32).reshape(wanted.shape))
                return _tamed(taken.cast(wanted.scalar))
        if self.chance(0.3):
            return self.rng.choice([self.graph.zeros, self.graph.ones])(wanted)
        return self.graph.constant(wanted, random_value(self.rng, wanted))

    def partner(self, a, scalar=None):
        """An operand that broadcasts to the shape of `a`."""
        shape = a.shape
        if self.chance(0.4):
            shape = tuple(self.rng.choice([1, dim]) for dim in shape[self.rng.randint(0, len(shape)) :])
        return self.of_type((scalar or a.scalar)[shape])

    def indices(self, shape, length):
        return self.of_type(ir.u32[shape]) % length

    def axis(self, a):
        return self.rng.randrange(-len(a.shape), len(a.shape))

    # Elementwise ops

    def move_binary(self):
        a = self.array()
        names = ["add", "subtract", "multiply", "maximum", "minimum"] * 2
        names += ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
        names += [] if a.scalar.is_float else ["bitwise_and", "bitwise_or", "bitwise_xor"]
        names += ["shift_left", "shift_right"] if a.scalar.is_integer else []
        operands = self.rng.sample([a, self.partner(a)], 2)
        return _tamed(getattr(ops, self.rng.choice(names))(*operands))

    def move_unary(self):
        a = self.array()
        names = ["negative", "square", "stop_gradient", "nop"]
        names += [] if a.scalar is ir.bit else ["abs", "sign", "relu"]
        names += ["floor", "ceil", "round", "is_nan", "is_finite"] if a.scalar.is_float else ["bitwise_not"]
        return _tamed(getattr(ops, self.rng.choice(names))(a))

    def move_divide(self):
        a = self.array()
        if a.scalar.is_float:
            self.rounded.append(a / (abs(self.partner(a)) + 1))
            return None
        if a.scalar is ir.bit or self.chance(0.2):
            return a.truncate(self.rng.choice([1, 2, 7, 128, 2**40 + 1]))
        if a.scalar.bits <= 64 and self.chance(0.2):
            return a ** (self.partner(a) & 7)
        return self.rng.choice([ops.divide, ops.floor_divide, ops.modulo, ops.fmod])(a, self.partner(a) | 1)

    def move_function(self):
        if (a := self.pick(lambda t: isinstance(t, ir.ArrayType) and t.scalar.is_float)) is not None:
            names = ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "atan", "tanh", "erf", "sigmoid"]
            names += ["mean", "var", "logsumexp", *(["softmax", "log_softmax"] if a.shape else [])]
            self.rounded.append(getattr(ops, self.rng.choice(names))(a))

    def move_select(self):
        a = self.array()
        mask = self.partner(a, ir.bit)
        return a.mixed_multiply(mask) if a.scalar is not ir.bit and self.chance(0.3) else mask.where(a, self.partner(a))

    def move_convert(self):
        a = self.array()
        if a.scalar.is_integer and self.chance(0.4):
            return a.a2b()[..., :: self.rng.choice([1, -1])].b2a(a.scalar)
        return _tamed(a.cast(self.rng.choice(self.scalars)))

    # Arrays

    def move_reduce(self):
        a = self.array(1)
        axes, keepdims = self.rng.sample(range(len(a.shape)), self.rng.randint(0, len(a.shape))), self.chance(0.3)
        if self.chance(0.25):
            return _tamed(a.cum_sum(self.axis(a)))
        if 0 not in a.shape and self.chance(0.25):
            return self.rng.choice([ops.argmax, ops.argmin])(a, self.axis(a), keepdims=keepdims)
        names = ["sum", *([] if a.scalar.is_float else ["prod"]), *([] if 0 in a.shape else ["max", "min"])]
        names += ["all", "any"] if a.scalar is ir.bit else []
        return _tamed(getattr(ops, self.rng.choice(names))(a, axes, keepdims=keepdims))

    def move_product(self):
        a = self.array(1)
        inner = a.shape[-1]
        shape = self.rng.choice([(inner,), (inner, self.dim()), (*(a.shape[:-2] or [2]), inner, self.dim())])
        return _tamed(self.rng.choice([ops.matmul, ops.dot])(a, self.of_type(a.scalar[shape])))

    def move_rearrange(self):
        a, rng = self.array(1), self.rng
        bounds = [None, -5, -2, 0, 1, 3]
        return rng.choice(
            [
                lambda: a[tuple(slice(*rng.choices(bounds, k=2), rng.choice([1, 2, -1])) for _ in a.shape)],
                lambda: a.get([rng.randrange(a.shape[0])]) if a.shape[0] else a[..., None],
                lambda: a.permute_axes(rng.sample(range(len(a.shape)), len(a.shape))),
                lambda: a.reshape(rng.sample(a.shape, len(a.shape))),
                lambda: a.broadcast_to((self.dim(), *a.shape)),
                lambda: ops.stack([a, self.partner(a)]),
                lambda: ops.concatenate([a, self.of_type(a.type)], self.axis(a)),
                lambda: self.graph.arange(self.dim()).cast(a.scalar),
            ]
        )()

    def move_index(self):
        a = self.array(1)
        axis = self.axis(a)
        if (length := a.shape[axis]) == 0:
            return None
        if self.chance(0.2):
            return a.take_along_axis(self.indices(a.shape, length), axis)
        indices = self.indices(self.shape()[:2], length)
        gathered = a.gather(indices, axis)
        if self.chance(0.4):
            return gathered
        combines = ["set", "add"] if a.scalar.bits in (1, 128) else ["set", "add", "max", "min"]
        combines += ["multiply"] if a.scalar.is_integer and a.scalar.bits < 128 else []
        return _tamed(a.scatter(indices, self.partner(gathered), axis, self.rng.choice(combines)))

    # Containers and tables

    def move_pack(self):
        a, b = self.pick(lambda t: str(t).count(",") < 8), self.array()
        if a is None:
            return None
        return self.rng.choice(
            [
                lambda: ops.create_tuple([a, b]),
                lambda: ops.create_named_tuple({"z": a, "a": b}),
                lambda: ops.create_vector(a.type, [a, self.of_type(a.type)]),
                lambda: a.repeat(self.dim()),
                lambda: ops.zip([vector := self.array(1).array_to_vector(), b.repeat(vector.type.length)]),
                lambda: a.repeat(4).reshape(ir.tuple_type([a.type, ir.vector_type(3, a.type)])),
            ]
        )()

    def move_unpack(self):
        if (a := self.pick(lambda t: t.members)) is None:
            return None
        if isinstance(a.type, ir.TupleType):
            return a[self.rng.choice(a.type.names or range(len(a.type.elements)))]
        if isinstance(a.type.element, ir.ArrayType) and self.chance(0.5):
            return a.vector_to_array()
        return a[self.indices((), a.type.length)] if a.type.length else None

    def move_sort(self):
        data = self.array(1)
        if self.chance(0.5):
            return ops.sort({"data": data, "key": self.of_type(ir.bit[data.shape[0], self.dim()])}, "key")
        key = self.of_type(self.rng.choice(self.scalars)[data.shape[0]])
        return ops.sort_by_integer_key({"key": key, "data": data}, "key")

    def move_join(self):
        scalar, has_masks = self.rng.choice([ir.bit, *(s for s in self.scalars if s.is_integer)]), self.chance(0.5)

        def table(key_name, data_name):
            data = self.array(1)
            mask = ir.bit[data.shape[0]]
            columns = {key_name: self.of_type(mask.with_scalar(scalar)), data_name: data}
            if has_masks:
                columns = {name: (self.of_type(mask), column) for name, column in columns.items()}
            return {ir.NULL_HEADER: self.of_type(mask), **columns}

        join = ops.join_with_column_masks if has_masks else ops.join
        return join(table("id", "a"), table("key", "b"), self.rng.choice(list(ir.JoinType)), {"id": "key"})

    # Subgraphs and effects

    def inner(self, nodes):
        return _Grower(self.rng, self.graph, self.scalars, self.draws, [*self.pool[-4:], *nodes], self.depth + 1)

    def next_state(self, state):
        """A body's new value for an array, which may read the outer graph's nodes."""
        inner = self.inner([state])
        inner.grow(2)
        return _tamed(state + inner.partner(state))

    def step(self, state, element):
        inner = self.inner([state, element])
        outputs = inner.grow(2)
        return _tamed(state - inner.partner(state)), outputs

    def move_subgraph(self):
        if self.depth >= MAX_DEPTH:
            return None
        state, kind = self.array(), self.rng.choice(["call", "iterate", "cond", "while_loop"])
        if kind == "call":
            closed = _Grower(self.rng, self.graph.context.create_graph(), self.scalars, self.draws, [], MAX_DEPTH)
            closed.pool.append(closed.graph.input(state.type))
            closed.graph.set_output_node(closed.next_state(closed.pool[0])).finalize()
            return self.graph.call(closed.graph, [self.graph.call(self.next_state, [ops.call(closed.graph, [state])])])
        if kind == "cond":
            return self.graph.cond(self.of_type(ir.bit[()]), self.next_state, self.next_state, state)
        if kind == "iterate":
            vector, reverse, remat = self.array(1).array_to_vector(), self.chance(0.4), self.chance(0.2)
            result = self.graph.iterate(self.step, state, vector, reverse=reverse, remat=remat)
            self.rounded.append(result[1])
            return result[0]
        return self.graph.while_loop(
            lambda pair: pair[0] > 0,
            lambda pair: (pair[0] - 1, self.next_state(pair[1])),
            (self.indices((), 4), state),
            max_steps=self.rng.choice([None, 3, 10]),
        )[1]

    move_another_subgraph = move_subgraph

    def move_effect(self):
        a = self.array()
        if not self.draws or self.chance(0.4):
            return self.graph.assert_("every element equals itself", a.equal(a).all(), a)
        if a.scalar.is_float:
            self.rounded.append(self.rng.choice([self.graph.random_uniform, self.graph.random_normal])(a.type))
        return self.graph.random_bernoulli(0.5, a.shape)
