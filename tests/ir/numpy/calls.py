"""A random call of each function of the array API. NumPy arrays among the arguments become the graph's inputs."""

import math
from dataclasses import dataclass

import numpy as np

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGRAL = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]
INEXACT, REAL, EXACT = FLOATS + COMPLEX, INTEGRAL + FLOATS * 3, ["bool", *INTEGRAL]
NUMERIC = REAL + COMPLEX * 3
ANY = ["bool", "bool", *NUMERIC]
CALLS = {}


@dataclass(frozen=True)
class Dtype:
    """Stands for the namespace's own."""

    name: str


class Draws:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return self.pick(False, True)

    def shape(self, least_rank=0, most_rank=3, least=0):
        return tuple(max(self.pick(0, 1, 2, 2, 3, 3, 4, 5), least) for _ in range(self.number(least_rank, most_rank)))

    def array(self, kinds, shape=None, special=False):
        """Floats are multiples of a half about as often as not, so that there are ties."""
        dtype, shape = np.dtype(self.pick(*kinds)), self.shape() if shape is None else shape
        if dtype.kind in "biu":
            return self.rng.integers(-9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 10, shape).astype(dtype)
        x = self.rng.normal(size=shape) * 2
        if dtype.kind == "c":
            return np.asarray(x + 1j * self.rng.normal(size=shape), dtype)
        x = np.round(x * 2) / 2 if self.flag() else x
        rare = self.rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        return np.where(self.rng.random(shape) < 0.2 * special, rare, x).astype(dtype)

    def related(self, x, kinds):
        """Gives the types among these that the standard promotes with this array's."""
        family = {"b": ["bool"], "f": INEXACT, "c": INEXACT}.get(x.dtype.kind)
        family = family or [each for each in INTEGRAL if np.promote_types(each, x.dtype).kind != "f"]
        return [each for each in kinds if each in family]

    def pair(self, kinds, special=False):
        a = self.array(kinds, special=special)
        shape = tuple(self.pick(1, dim) for dim in a.shape[self.number(0, a.ndim) :])
        b = self.array(self.related(a, kinds), shape, special)
        if b.size and self.number(0, 3) == 0:
            b = self.array([a.dtype.name], (), special).item()
        return (a, b) if self.flag() else (b, a)

    def axis(self, x):
        return self.number(-x.ndim, x.ndim - 1)

    def some_axes(self, x):
        chosen = self.rng.permutation(x.ndim)[: self.number(1, x.ndim)]
        return tuple(int(axis) - x.ndim * self.flag() for axis in chosen)

    def axes(self, x):
        return self.pick(None, self.axis(x), self.some_axes(x)) if x.ndim else None

    def dtype(self, kinds=ANY):
        return self.pick(None, Dtype(self.pick(*kinds)))

    def matrices(self, kinds=INEXACT, square=False):
        batch, rows, columns = self.shape(0, 1), self.number(1, 4), self.number(1, 4)
        x = self.array(kinds, (*batch, rows, rows if square else columns))
        return x + (8 * np.eye(*x.shape[-2:])).astype(x.dtype)

    def definite(self):
        x = self.matrices(square=True)
        return x @ x.conj().swapaxes(-1, -2) / 8 + np.eye(x.shape[-1], dtype=x.dtype)


def call(*args, **keywords):
    return args, keywords


def calls(names):
    def register(draw):
        CALLS.update(dict.fromkeys(names.split(), draw))

    return register


for kinds, names in [
    (NUMERIC, "abs conj isfinite isinf isnan negative positive real round sign square"),
    (INEXACT, "acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10 reciprocal"),
    (INEXACT, "sin sinh sqrt tan tanh"),
    (REAL, "ceil floor trunc"),
    (EXACT, "bitwise_invert"),
    (COMPLEX, "imag"),
    (FLOATS, "signbit"),
    (["bool"], "logical_not"),
    (ANY, "unique_all unique_counts unique_inverse unique_values from_dlpack"),
]:
    calls(names)(lambda d, kinds=kinds: call(d.array(kinds, special=True)))

for kinds, names in [
    (NUMERIC, "add subtract multiply"),
    (ANY, "equal not_equal"),
    (REAL, "greater greater_equal less less_equal maximum minimum"),
    (FLOATS, "atan2 copysign hypot logaddexp nextafter"),
    (EXACT, "bitwise_and bitwise_or bitwise_xor"),
    (["bool"], "logical_and logical_or logical_xor"),
]:
    calls(names)(lambda d, kinds=kinds: call(*d.pair(kinds, special=True)))


def _changed(operand, change):
    changed = np.asarray(change(np.asarray(operand)), np.asarray(operand).dtype)
    return changed if isinstance(operand, np.ndarray) else changed.item()


for kinds, names, change in [
    (INEXACT, "divide", lambda b: np.where(b == 0, 3, b)),
    (REAL, "floor_divide remainder", lambda b: np.where(b == 0, 3, b)),
    (NUMERIC, "pow", lambda b: abs(b) % 4 if b.dtype.kind in "iu" else b),
    (INTEGRAL, "bitwise_left_shift bitwise_right_shift", abs),
]:

    @calls(names)
    def _with_fit_second(d, kinds=kinds, change=change):
        a, b = d.pair(kinds)
        return call(a, _changed(b, change))


@calls("clip")
def _(d):
    x = d.array(REAL, special=True)
    return call(x, d.pick(None, 1, d.array([x.dtype.name], x.shape[-1:])), d.pick(None, 9))


calls("where")(lambda d: call(d.array(["bool"], ()), *d.pair(ANY)))
calls("astype")(lambda d: call(np.asarray(abs(d.array(["int16", *FLOATS]))), Dtype(d.pick(*ANY))))
calls("asarray")(lambda d: call(d.pick(d.array(ANY), [[1, 2], [3, 4]], 2.5, True, [1j, 2])))
calls("zeros ones empty")(lambda d: call(d.pick(3, d.shape()), dtype=d.dtype()))
calls("zeros_like ones_like empty_like")(lambda d: call(d.array(ANY), dtype=d.dtype()))
calls("full")(lambda d: call(d.shape(), d.pick(3, 2.5, True, 1j)))
calls("full_like")(lambda d: call(d.array(NUMERIC), 3, dtype=d.dtype(NUMERIC)))
calls("arange")(lambda d: call(*d.pick((5,), (2, 9), (7, -3, -2), (4, 1), (0.5, 2.0, 0.25)), dtype=d.dtype(FLOATS)))
calls("linspace")(lambda d: call(-1, d.pick(2.5, 4), d.number(0, 6), endpoint=d.flag(), dtype=d.dtype(INEXACT)))
calls("eye")(lambda d: call(d.number(0, 4), d.pick(None, 3), k=d.number(-2, 2), dtype=d.dtype()))
calls("tril triu")(lambda d: call(d.array(ANY, d.shape(2), True), k=d.number(-2, 2)))
calls("matrix_transpose linalg.matrix_transpose")(lambda d: call(d.array(ANY, d.shape(2))))
calls("nonzero")(lambda d: call(d.array(ANY, d.shape(1), True)))
calls("broadcast_arrays")(lambda d: call(*map(np.asarray, d.pair(ANY))))
calls("broadcast_to")(lambda d: call(x := d.array(ANY), (2, *(3 if dim == 1 else dim for dim in x.shape))))
calls("reshape")(lambda d: call(x := d.array(ANY, d.shape(least=1)), d.pick((-1,), x.shape[::-1], (1, -1))))
calls("expand_dims")(lambda d: call(x := d.array(ANY), axis=d.pick(d.number(-x.ndim - 1, x.ndim), (0, -1))))
calls("squeeze")(lambda d: call(d.array(ANY, (1, *d.shape(0, 2), 1)), d.pick(0, -1, (0, -1))))
calls("permute_dims")(lambda d: call(x := d.array(ANY), tuple(d.rng.permutation(x.ndim).tolist())))
calls("moveaxis")(lambda d: call(x := d.array(ANY, d.shape(2)), *d.pick((d.axis(x), d.axis(x)), ((0, 1), (-1, 0)))))
calls("flip")(lambda d: call(x := d.array(ANY), axis=d.axes(x)))
calls("roll")(lambda d: call(x := d.array(ANY), d.number(-7, 7), axis=d.axes(x)))
calls("tile")(lambda d: call(d.array(ANY), d.shape()))
calls("unstack")(lambda d: call(x := d.array(ANY, d.shape(1)), axis=d.axis(x)))
calls("all any count_nonzero")(lambda d: call(x := d.array(ANY, special=True), axis=d.axes(x), keepdims=d.flag()))
calls("mean")(lambda d: call(x := d.array(INEXACT, d.shape(least=1)), axis=d.axes(x), keepdims=d.flag()))
calls("max min")(lambda d: call(x := d.array(REAL, d.shape(least=1), True), axis=d.axes(x), keepdims=d.flag()))
calls("sort argsort")(lambda d: call(x := d.array(REAL, d.shape(1)), axis=d.axis(x), descending=d.flag()))
calls("isin")(
    lambda d: call(x := d.array(INTEGRAL), d.array(d.related(x, INTEGRAL)))
)  # The reference ignores `invert`.


@calls("meshgrid")
def _(d):
    kinds = [d.pick(*NUMERIC)]
    return call(*(d.array(kinds, d.shape(1, 1)) for _ in range(d.number(1, 3))), indexing=d.pick("xy", "ij"))


@calls("concat stack")
def _(d):
    x = d.array(ANY, d.shape(1))
    return call([x, d.array(d.related(x, ANY), x.shape)], axis=d.axis(x))


@calls("repeat")
def _(d):
    x = d.array(ANY, d.shape(1))
    axis = d.pick(None, d.axis(x))
    counts = d.rng.integers(0, 3, x.size if axis is None else x.shape[axis])
    return call(x, d.pick(d.number(0, 3), counts), axis=axis)


@calls("take")
def _(d):
    x = d.array(ANY, d.shape(1, least=1))
    length = x.shape[axis := d.axis(x)]
    return call(x, d.rng.integers(-length, length, d.number(0, 4)).astype(d.pick(*SIGNED)), axis=axis)


@calls("take_along_axis")
def _(d):
    x = d.array(ANY, d.shape(1, least=1))
    shape = [d.pick(1, dim) for dim in x.shape]
    length, shape[axis] = x.shape[axis := d.axis(x)], d.number(0, 3)
    return call(x, d.rng.integers(-length, length, shape), axis=axis)


@calls("sum prod")
def _(d):
    x = np.asarray(d.array(NUMERIC, d.shape(0, 2)))
    x = x % 3 if x.dtype.kind in "iu" else x
    return call(np.asarray(x), axis=d.axes(x), keepdims=d.flag(), dtype=d.dtype([x.dtype.name]))


@calls("std var")
def _(d):
    x = d.array(FLOATS, d.shape(1, least=2))
    return call(x, axis=d.axes(x), keepdims=d.flag(), correction=d.pick(0, 1, 0.5))


@calls("argmax argmin")
def _(d):
    x = d.array(REAL, d.shape(1, least=1), True)
    return call(x, axis=d.pick(None, d.axis(x)), keepdims=d.flag())


@calls("cumulative_sum cumulative_prod")
def _(d):
    return call(x := d.array(NUMERIC, d.shape(1)), axis=d.axis(x), include_initial=d.flag())


@calls("diff")
def _(d):
    x = d.array(NUMERIC, d.shape(1))
    return call(x, axis=d.axis(x), n=d.number(0, 2), prepend=d.pick(None, x + 1), append=d.pick(None, x * 2))


@calls("searchsorted")
def _(d):
    x = d.array(REAL, d.shape(1, 1))
    values, side = d.array([x.dtype.name]), d.pick("left", "right")
    return d.pick(call(np.sort(x), values, side=side), call(x, values, side=side, sorter=np.argsort(x)))


@calls("matmul linalg.matmul")
def _(d):
    a = d.array(NUMERIC, d.shape(1))
    return call(a, d.array(d.related(a, NUMERIC), (a.shape[-1], *d.shape(0, 1))))


@calls("tensordot linalg.tensordot")
def _(d):
    a = d.array(NUMERIC, d.shape(2))
    b = d.array(d.related(a, NUMERIC), (*a.shape[-2:], 2))
    return call(a, b, axes=d.pick(0, 2, ((-1,), (1,)), ((-1, -2), (1, 0))))


@calls("vecdot linalg.vecdot")
def _(d):
    a = d.array(NUMERIC, d.shape(1))
    return call(a, d.array(d.related(a, NUMERIC), d.pick(a.shape, (2, *a.shape))), axis=d.number(-a.ndim, -1))


calls("linalg.cholesky")(lambda d: call(d.definite(), upper=d.flag()))
calls("linalg.eigh linalg.eigvalsh")(lambda d: call(d.definite()))
calls("linalg.det linalg.slogdet linalg.inv")(lambda d: call(d.matrices(square=True)))
calls("linalg.svdvals")(lambda d: call(d.matrices()))
calls("linalg.svd")(lambda d: call(d.matrices(), full_matrices=d.flag()))
calls("linalg.qr")(lambda d: call(d.matrices(), mode=d.pick("reduced", "complete")))
calls("linalg.matrix_power")(lambda d: call(d.matrices(square=True) / 8, d.number(-3, 5)))
calls("linalg.diagonal")(lambda d: call(d.array(ANY, d.shape(2)), offset=d.number(-3, 3)))
calls("linalg.trace")(lambda d: call(d.array(NUMERIC, d.shape(2)), offset=d.number(-3, 3)))
calls("linalg.outer")(lambda d: call(x := d.array(NUMERIC, d.shape(1, 1)), d.array(d.related(x, NUMERIC), (2,))))
calls("linalg.cross")(
    lambda d: call(x := d.array(NUMERIC, (3, 3)), d.array([x.dtype.name], (3, 3)), axis=-d.pick(1, 2))
)


@calls("linalg.pinv linalg.matrix_rank")
def _(d):
    x = d.matrices()
    x[..., 0, :] *= d.flag()
    return call(x, rtol=d.pick(None, 1e-3))


@calls("linalg.solve")
def _(d):
    a = d.matrices(square=True)
    return call(a, d.array(INEXACT, d.pick(a.shape[-1:], (a.shape[-1], 2), (*a.shape[:-1], 3))))


@calls("linalg.vector_norm")
def _(d):
    x = d.array(INEXACT, d.shape(least=1))
    return call(x, axis=d.axes(x), keepdims=d.flag(), ord=d.pick(0, 1, 2, 3, -1, 0.5, math.inf, -math.inf))


@calls("linalg.matrix_norm")
def _(d):
    return call(d.matrices(), keepdims=d.flag(), ord=d.pick("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))


for kinds, names, names_on_axes in [
    (COMPLEX, "fft.fft fft.ifft fft.irfft fft.hfft", "fft.fftn fft.ifftn fft.irfftn"),
    (FLOATS, "fft.rfft fft.ihfft", "fft.rfftn"),
]:

    @calls(names)
    def _on_one_axis(d, kinds=kinds):
        x = d.array(kinds, d.shape(1, least=2))
        return call(x, n=d.pick(None, d.number(1, 7)), axis=d.axis(x), norm=d.pick("backward", "ortho", "forward"))

    @calls(names_on_axes)
    def _on_axes(d, kinds=kinds):
        x = d.array(kinds, d.shape(1, least=2))
        axes = d.pick(None, d.some_axes(x))
        sizes = axes and d.pick(None, tuple(d.number(2, 6) for _ in axes))
        return call(x, s=sizes, axes=axes, norm=d.pick("backward", "ortho", "forward"))


calls("fft.fftfreq fft.rfftfreq")(lambda d: call(d.number(1, 7), d=d.pick(1.0, 0.1), dtype=d.dtype(FLOATS)))
calls("fft.fftshift fft.ifftshift")(lambda d: call(x := d.array(INEXACT, d.shape(1)), axes=d.axes(x)))
