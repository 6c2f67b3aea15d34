"""Seeded random graphs with the open sizes `n` and `m`, which a chain of moves mixes, cuts, joins and counts."""

import math
import random

import numpy as np

import ir
from ir import f64, i32, ops
from ir.types.dimensions import substitute

TYPES = [f64["n"], f64["n", "m"], f64["m", 3], f64[2, "n", 3], i32["n"]]


def random_graph(seed, steps=6):
    """Its inputs are `TYPES`, it has the parameter "w", and it gives a tuple of floats."""
    chooser = random.Random(seed)

    def build(*inputs):
        grower = _Grower(chooser, list(inputs[:-1]), inputs[-1], ops.parameter("w", np.array([0.5, -1.0, 2.0])))
        moves, made = [getattr(grower, name) for name in sorted(vars(_Grower)) if name.startswith("move_")], []
        while len(made) < steps:
            try:
                with inputs[0].graph.atomically():
                    node = chooser.choice(moves)(chooser.choice(grower.pool[-5:]))
            except (ir.GraphError, IndexError):
                continue
            made.append(node)
            if 0 < len(node.shape) < 4 and None not in node.shape:
                grower.pool.append(node)
        return tuple(made)

    return ir.trace(build, *TYPES)


def random_inputs(seed, sizes):
    """Now and then an index is out of range."""
    generator = np.random.default_rng(seed)
    *floats, indices = (substitute(of, sizes).shape for of in TYPES)
    limit = max(min(sizes.values()), 1) + (generator.random() < 0.2)
    return [*(generator.normal(size=shape) for shape in floats), generator.integers(0, limit, indices, np.int32)]


class _Grower:
    def __init__(self, chooser, pool, indices, weight):
        self.pool, self.indices, self.weight = pool, indices, weight
        self.choice, self.randint = chooser.choice, chooser.randint

    def axis(self, a):
        return self.randint(-len(a.shape), len(a.shape) - 1)

    def flag(self):
        return self.choice([False, True])

    def move_unary(self, a):
        return self.choice([ops.tanh, ops.gelu, lambda x: (abs(x) + 1).log(), lambda x: (x * x + 1).rsqrt()])(a)

    def move_binary(self, a):
        b = self.choice([*self.pool, self.weight, self.weight[0], a.sum([self.axis(a)], keepdims=True)])
        return self.choice([ops.add, ops.multiply, lambda x, y: y / (x * x + 1), lambda x, y: (x * y).sin()])(a, b)

    def move_steep(self, a):
        """Zeros in the padding would give these no finite slope."""
        positive = a * a + 0.5
        return self.choice([self.weight[0] / positive, positive ** self.weight[1], positive.sqrt() * self.weight[2]])

    def move_size(self, a):
        return a / (a.shape[self.axis(a)] + 1) + ops.arange(a.shape[-1], f64)

    def move_reduce(self, a):
        op = self.choice([ops.sum, ops.mean, ops.var, ops.max, ops.min, ops.logsumexp, ops.prod])
        return op(a, self.choice([None, [self.axis(a)]]), keepdims=self.flag())

    def move_along(self, a):
        return self.choice([ops.softmax, ops.log_softmax, ops.cum_sum, ops.layer_norm, ops.rms_norm])(
            a, axis=self.axis(a)
        )

    def move_rank(self, a):
        if self.flag():
            return self.choice([ops.argmax, ops.argmin])(a, axis=self.axis(a)).cast(f64)
        k = self.choice([1, 2, a.shape[-1] // 2, a.shape[-1]])
        return a.take_along_axis(a.top_indices(k=k, largest=self.flag()), axis=-1)

    def move_slice(self, a):
        axis = self.axis(a) % len(a.shape)
        ends = [None, None, *range(-3, 4), a.shape[axis] // 2, a.shape[0] - 1]
        element = slice(self.choice(ends), self.choice(ends), self.choice([1, 1, 2, -1, -2]))
        return a[(*[slice(None)] * axis, self.choice([element, element, element, self.choice(ends[2:])]))]

    def move_join(self, a):
        return ops.concatenate([a, *(self.choice([a, *self.pool]) for _ in range(self.randint(1, 2)))], self.axis(a))

    def move_reshape(self, a):
        shape = self.choice([[-1], a.shape[::-1], [-1, a.shape[-1]], [a.shape[0], -1], [-1, 2], [3, -1], [1, *a.shape]])
        return self.choice([a, a.T]).reshape(shape)

    def move_repeat(self, a):
        n = self.indices.shape[0]
        return a.broadcast_to([n, *a.shape]) if self.flag() else ops.repeat(a, n).vector_to_array()

    def move_pad(self, a):
        low, high = (self.choice([-1, 0, 1, 3, a.shape[0] // 2]) for _ in range(2))
        mode = self.choice(["constant", "reflect", "edge", "wrap"])
        return a.pad(*[self.weight[0]] * (mode == "constant"), low=[low], high=[high], mode=mode)

    def move_product(self, a):
        b = self.choice([*self.pool, self.weight, a.T])
        return self.choice([ops.matmul, ops.dot, lambda x, y: ops.einsum("...i,...i->...", x, y)])(a, b).tanh()

    def move_attend(self, a):
        keys = self.choice([a, *self.pool])
        return ops.attention(a, keys, keys.tanh())

    def move_index(self, a):
        axis = self.axis(a)
        read = a.gather(self.indices, axis)
        combine = self.choice([None, "set", "add", "max"])
        return read if combine is None else a.scatter(self.indices, read.sin(), axis=axis, combine=combine)

    def move_window(self, a):
        x, taps = a.reshape([1, -1, a.shape[-1]]), self.randint(1, 3)
        steps = {
            "stride": [self.randint(1, 3)],
            "pad_low": [self.randint(0, taps // 2)],
            "pad_high": [self.randint(0, taps // 2)],
        }
        pool = {"window": [taps], "ceil_mode": self.flag(), **steps}
        kernel = self.weight[:taps].broadcast_to([x.shape[1], x.shape[1], taps])
        return self.choice(
            [
                lambda: ops.conv(x, kernel, dilation=[self.randint(1, 2)], **steps),
                lambda: ops.conv_transpose(x, kernel, **steps),
                lambda: ops.max_pool(x, **pool),
                lambda: ops.avg_pool(x, count_padding=self.flag(), **pool),
                lambda: ops.lp_pool(x, p=2.0, **pool),
                lambda: self.choice([ops.adaptive_avg_pool, ops.adaptive_max_pool])(x, output_size=[taps]),
                lambda: ops.instance_norm(x),
            ]
        )()[0]

    def move_resize(self, a):
        target = self.choice([{"scales": [self.choice([0.5, 1.5, 2.0])]}, {"sizes": [self.choice([5, *a.shape, "n"])]}])
        return a.resize(
            **target,
            mode=self.choice(["nearest", "linear", "cubic"]),
            coordinates=self.choice(["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"]),
            rounding=self.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
            exclude_outside=self.flag(),
        )

    def move_sort(self, a):
        return a.graph.as_node({"key": a.sum(range(1, len(a.shape))), "rows": a}).sort_by_integer_key("key")["rows"]

    def move_draw(self, a):
        return self.choice(
            [
                lambda: a + ops.random_normal(type=a.type),
                lambda: a * ops.random_uniform(type=a.type),
                lambda: a.dropout(training=True),
                lambda: ops.random(type=ir.bit[a.shape]).where(a, 0),
                lambda: a.apply_permutation(ops.random_permutation(n=a.shape[0])),
            ]
        )()

    def move_loop(self, a):
        def step(state, row):
            after = (state * self.weight[0] + row / (state * state + 1)).tanh()
            return after + ops.random_uniform(type=row.type) if draws else after, state * row

        draws = self.flag()
        last, rows = ops.iterate(step, a.sum([0]), a.array_to_vector(), reverse=self.flag())
        return rows.vector_to_array() + last

    def move_control(self, a):
        return self.choice(
            [
                lambda: ops.map(lambda row: (row * row + 1) ** self.weight[0], a.array_to_vector()).vector_to_array(),
                lambda: ops.cond(a.sum() > 0, lambda: a - a.mean(), lambda: a[::-1]),
                lambda: ops.call(lambda x: x.softmax(0), [a]),
                lambda: ops.while_loop(lambda s: (s * s).sum() > 0.3, lambda s: s.tanh() / 2, a, max_steps=9),
            ]
        )()

    def move_recur(self, a):
        x = a.reshape([a.shape[0], -1, 1])
        weights = self.weight[:, None]
        return ops.gru(x, weights, weights * 0.5, reverse=self.flag(), batch_first=self.flag())[0][..., 0]

    def move_segments(self, a):
        op = self.choice([ops.segment_sum, ops.segment_mean, ops.segment_max, ops.segment_softmax])
        return op(a, self.indices, self.choice(["m", "n"]))

    def move_check(self, a):
        if self.flag():
            return ops.assert_("all are small", (abs(a) < 2.5).all(), a)
        return a.sum() + (12 // (self.indices - self.randint(-3, 0))).cast(f64)

    def move_select(self, a):
        is_chosen = a.sum(range(1, len(a.shape))) > 0.1
        return self.choice(
            [
                lambda: a[a > 0.1],
                lambda: a[is_chosen],
                lambda: ops.masked_set(a, is_chosen, a[is_chosen].softmax(0)),
                lambda: ops.nonzero(a > 0.1).cast(f64),
                lambda: ops.unique((a * math.pi).floor(), sorted=self.flag()),
                lambda: ops.unique_all((a * 0.7).floor(), axis=0, sorted=self.flag())["counts"].cast(f64),
            ]
        )()
