"""A small graph for every built-in op. The dimension "n" may be left symbolic, or be given a size."""

import numpy as np

import ir
from ir import bit, f32, f64, i8, i32, i64, i128, ops, u8, u32, u64
from ir.core.registry import table
from ir.core.registry.counting import CountingOp
from ir.values import build_value, from_integers
from ir.values.host import to_host

ROWS, WORDS, FIXED, IMAGES = f32["n", 4], bit["n", 8], i64["n"], f32["n", 2, 4, 4]
INDICES, EDGES = i32["n"], i32[6]
CASES = {}


def case(names, /, *types, build=None, **attrs):
    """Without `build`, applies each op to the inputs."""
    for name in names.split():
        op = table.lookup(name)
        CASES[name] = build or (lambda *nodes, op=op: nodes[0].graph.apply(op, nodes, attrs)), types


def graph_for(name):
    build, types = CASES[name]
    return ir.trace(build, *types)


def draw(of, size, generator):
    """Integer vectors are permutations, so that they are good indices."""

    def leaf_value(leaf):
        if leaf.scalar.is_complex:
            return (generator.uniform(-2, 2, (*leaf.shape, 2)) @ [1, 1j]).astype(leaf.scalar.dtype)
        if leaf.scalar.is_float:
            return generator.uniform(-2, 2, leaf.shape).astype(leaf.scalar.dtype)
        if leaf.rank == 1 and leaf.scalar is not ir.bit:
            return from_integers(generator.permutation(leaf.shape[0]) % size, leaf.scalar)
        return from_integers(generator.integers(0, max(size, 2), leaf.shape), leaf.scalar)

    return to_host(build_value(of, leaf_value), of)


def source(name, **attrs):
    case(name, ROWS, build=lambda x: x.graph.apply(name, [], attrs))


def table_of(columns, masked=False):
    wrap = (lambda of: ir.tuple_type([bit["n"], of])) if masked else (lambda of: of)
    return ir.named_tuple_type({ir.NULL_HEADER: bit["n"], **{name: wrap(of) for name, of in columns.items()}})


case("Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsFinite IsNan Log Log1p Round Rsqrt", ROWS)
case("Sin Sinh Sqrt Tan Tanh Sigmoid Celu Elu Gelu HardSigmoid HardSwish HardTanh LeakyRelu LogSigmoid Mish", ROWS)
case("Selu Silu Softplus Softsign TanhShrink Relu StopGradient NOP LayerNorm RmsNorm ArrayToVector", ROWS)
case("Mean Var Logsumexp", ROWS)
case("Softmax LogSoftmax", ROWS, axis=0)
case("Atan2 Divide Power Fmod Prelu", ROWS, ROWS)
case("Abs Negative Sign Square BitwiseNot A2B Sum Prod ReduceMax ReduceMin", i128["n", 2])
case("Add Subtract Multiply Maximum Minimum BitwiseAnd BitwiseOr BitwiseXor", i128["n"], i128["n"])
case("Greater GreaterEqual Less LessEqual IsEqual IsNotEqual", i128["n"], i128["n"])
case("FloorDivide Modulo ShiftLeft ShiftRight", i64["n"], i64["n"])
case("Argmax Argmin CumSum", i64["n", 3], axis=0)
case("All Any Not", WORDS)
case("Or Equal NotEqual GreaterThan GreaterThanEqualTo LessThan LessThanEqualTo Max Min BinaryAdd", WORDS, WORDS)
case("LongDivision", WORDS, WORDS)
case("Clip2K", WORDS, k=3)
case("B2A", WORDS, scalar_type=u8)
case("Mux", bit["n", 1], WORDS, WORDS)
case("Where", bit["n", 1], ROWS, ROWS)
case("Clip", ROWS, ROWS, ROWS)
case("Cast", ROWS, scalar_type=i128)
case("Bitcast", ROWS, scalar_type=u32)
case("MixedMultiply", FIXED, bit["n"])
case("Truncate", i128["n"], scale=10)

# Large enough for the tuned kernels.
case("Matmul", i64["n", 512], i64[512, 256])
case("Gemm", i128["n", 512], i128[256, 512], transpose_b=True)
case("Dot", u64["n"], u64["n"])
case("Linear", i64["n", 4], i64[3, 4], i64[3])
case("GroupedLinear", ROWS, f32[3, 2, 4], build=lambda x, w: x.grouped_linear(w, x.graph.as_node([0, 0, 1], i32)))
case("Attention", f32[2, "n", 4], f32[2, "n", 4], f32[2, "n", 3])
case("Einsum", ROWS, f32[4, 3], f32["n", 3], equation="ij,jk,lk->il")
case("IntegerMatmul", u8["n", 4], i8[4, 3], u8["n", 1], i8[3])
case("IntegerConv", u8[2, 2, 4, 4], i8[3, 2, 3, 3], u8, i8[3, 1, 1, 1], pad_low=(1,))
case("Determinant", f32["n", 4, 4])
case("Fourier", f32["n", 6, 2])

case("ApproxExponent ApproxGelu ApproxGeluDerivative ApproxSigmoid", FIXED, precision=10)
case("TaylorExponent", FIXED, taylor_terms=3, fixed_precision_points=10)
case("NewtonInversion InverseSqrt", FIXED, iterations=2, denominator_cap_2k=10)
case("GoldschmidtDivision", FIXED, FIXED, iterations=2, denominator_cap_2k=10)
case("FixedMultiply", FIXED, FIXED, fractional_bits=10, debug=True)
case("AucScore", FIXED, FIXED, fractional_bits=0)

case("Conv ConvTranspose", IMAGES, f32[2, 2, 3, 3], f32[2])
case("AvgPool MaxPool WindowMax WindowSum", IMAGES, window=(2, 2))
case("LpPool", IMAGES, p=2.0, window=(2, 2))
case("AdaptiveAvgPool AdaptiveMaxPool", IMAGES, output_size=(3, 2))
case("BatchNorm", IMAGES, f32[2], f32[2])
case("GroupNorm", IMAGES, groups=2)
case("InstanceNorm", IMAGES)
case("Dropout", ROWS, training=True)
case("Resize", IMAGES, sizes=(3, 7), mode="cubic")
case("GridSample", IMAGES, f32["n", 3, 5, 2], padding_mode="reflection")
case("RNN", f32["n", "m", 4], f32[3, 4], f32[3, 3], f32[3], f32[3], f32["m", 3], i32["m"])
case("GRU", f32["n", "m", 4], f32[9, 4], f32[9, 3], f32[9], f32[9], batch_first=True)
case("LSTM", f32["n", "m", 4], f32[12, 4], f32[12, 3], reverse=True)
case("Quantize", ROWS, f32[4], i8[4], scalar_type=i8)
case("Dequantize", i8["n", 4], f32[4], i8[4])

case("Reshape", ROWS, build=lambda x: (x.reshape(["n", 2, 2]), x.flatten()))
case("PermuteAxes", ROWS, axes=(1, 0))
case("BroadcastTo", ROWS, shape=(2, "n", 4))
case("Concatenate", ROWS, ROWS)
case("Stack", ROWS, ROWS, outer_shape=(2,))
case("Pad", ROWS, low=(1, 2), high=(2, 0))
case("Get", ROWS, index=(0,))
case("GetSlice", ROWS, build=lambda x: (x[:, 1:3], x[1:], x[::-1], x[:-1], x[::2], x[-1], x[-2::-3]))
case("Gather", ROWS, INDICES)
case("TakeAlongAxis", ROWS, i32[3, 4], axis=0)
case("Scatter", ROWS, INDICES, ROWS)
case("RavelIndex", i32[5, 2], ROWS, build=lambda tuples, x: tuples.ravel_index(x.shape))
case("GatherND", IMAGES, i32["n", 5, 2], batch_dims=1)
case("ScatterND", IMAGES, i32[5, 1], f32[2, 4, 4], combine="mean")
case("TopIndices", ROWS, k=2)

VECTOR = ir.vector_type("n", f32[4])
case("CreateTuple", ROWS, FIXED)
case("CreateNamedTuple", ROWS, FIXED, names=("b", "a"))
case("CreateVector", ROWS, ROWS, element_type=ROWS)
case("TupleGet", ir.tuple_type([ROWS, FIXED]), index=1)
case("NamedTupleGet", ir.named_tuple_type({"b": ROWS, "a": FIXED}), key="a")
case("VectorGet", VECTOR, u32)
case("VectorToArray", VECTOR)
case("Zip", VECTOR, VECTOR)
case("Repeat", ROWS, n="n")

source("Zeros", type=i128["n"])
source("Ones", type=VECTOR)
source("Arange", n="n")
source("FromSize", size=2 * ir.dim("n") + 1, scalar_type=i64)
source("Random", type=ir.tuple_type([WORDS, i128["n"], u8["n"]]))
source("RandomNormal", type=ROWS)
source("RandomUniform", type=f64["n"])
source("RandomPermutation", n="n")
case("RandomBernoulli", ROWS)
case("Input", ROWS, build=lambda x: x)
case("Constant", f32["n", 1], build=lambda x: x * np.arange(2000, dtype=np.float32))
case("Parameter", ROWS, build=lambda x: x * x.graph.parameter("w", np.arange(4, dtype=np.float32)))

case("Call", ROWS, build=lambda x: x.graph.call(ops.tanh, [x]))
case("Iterate", f32[4], VECTOR, build=lambda s, v: s.graph.iterate(lambda s, x: (s + x, s), s, v))
case("Map", VECTOR, graph=ir.trace(ops.tanh, f32[4]))
case("Cond", bit, ROWS, if_true=ir.trace(ops.tanh, ROWS), if_false=ir.trace(ops.exp, ROWS))
case("WhileLoop", ROWS, build=lambda x: x.graph.while_loop(lambda s: s.sum() < 9, lambda s: s + 1, x, max_steps=40))
case("CheckOverflow", FIXED, FIXED, graph=ir.trace(ops.multiply, FIXED, FIXED))
case("Assert", bit, ROWS, message="it holds")
case("Print", ROWS, message="rows")
case("WithSharding", ROWS, build=lambda x: ops.with_sharding(x, [None, None]))

case("SegmentSum SegmentMean SegmentMax SegmentMin SegmentSoftmax", ROWS, INDICES, num_segments=3)
case("SendURecv", ROWS, i32["m"], i32["m"], reduce_op="mean")
case("SendUERecv", ROWS, f32["m", 4], i32["m"], i32["m"], message_op="mul", reduce_op="max")
case("SendUV", ROWS, ROWS, EDGES, EDGES)

case("InversePermutation", u64["n"])
case("ApplyPermutation ApplyInversePermutation", ROWS, u64["n"])
case("Sort", ir.named_tuple_type({"key": WORDS, "rows": ROWS}), key="key")
case("SortByIntegerKey", ir.named_tuple_type({"key": FIXED, "rows": ROWS}), key="key")
LEFT, RIGHT = {"id": u8["n", 2], "a": FIXED}, {"id": u8["n", 2], "b": u8["n", 2]}
case("Join", table_of(LEFT), table_of(RIGHT), t="Full", headers={"id": "id"})
case("JoinWithColumnMasks", table_of(LEFT, True), table_of(RIGHT, True), t="Left", headers={"id": "id"})
case("SegmentCumSum", FIXED, bit["n"], i64)
case("CuckooHash", WORDS, bit[3, 4, 8])
case("CuckooToPermutation", u64["n", 4])
case("DecomposeSwitchingMap", u64["n", 3], n=4)
case("PRF", bit[128], iv=1, type=i64[3])
case("PRFStreams", bit[128], requests=[(1, 2)])
case("PermutationFromPRF", bit[128], iv=1, n=4)
case("FromBytes", u8[32], type=ir.tuple_type([i64[2], bit[5]]))
case("PermutationFromBytes", u8[512], n=4)
SHARDS = {"num_shards": 2, "shard_size": 100, "shard_headers": ["id"]}
case("Shard", ir.named_tuple_type(LEFT), **SHARDS)
case("ShardWithColumnMasks", ir.named_tuple_type({"id": ir.tuple_type([bit["n"], FIXED])}), **SHARDS)

case("Hypot Logaddexp Complex", ROWS, ROWS)
case("Erfc Erfinv Ndtri Lgamma BesselI0e BesselI1e", ROWS)
case("Digamma", ROWS, build=lambda a: a.exp().digamma())
case("Polygamma", ROWS, build=lambda a: (a * 4).polygamma(1).log())
case("Igamma", ROWS, ROWS, build=lambda a, b: a.exp().igamma(b.exp()))
case("Igammac", ROWS, ROWS, build=lambda a, b: a.exp().igammac(b.exp()))
case("Zeta", ROWS, ROWS, build=lambda a, b: (a.exp() + 1).zeta(b.exp()))
case("UnpackBits", u8["n", 3], bits=2)
case(
    "Forest",
    ROWS,
    f32[1, 1, 3, 2],
    build=lambda x, v: x.forest(*map(x.graph.as_node, ([[[3, 1]]], [[[0.0, 0.5]]], [[[[1, 2], [3, 4]]]])), v),
)
case("Lu", f32["n", 3, 2])
case("Real Imag Conj Fft", ir.c64["n", 4])
case("CumProd", ROWS, axis=0)
case("SearchSorted", f32["n"], ROWS, build=lambda x, values: ops.search_sorted(x.abs().cum_sum(0), values))
case("OneHot", INDICES, n=4)
case("RandomCategorical", ROWS)
case("Unzip", ir.vector_type("n", ir.tuple_type([f32, i32[2]])))
SQUARES = f32["n", 3, 3]


def definite(x):
    return x @ x.mT + ir.numpy.eye(x.shape[-1])


def without_signs(parts):
    return tuple(abs(part) for part in parts)


case("Solve", SQUARES, f32[3, 2], build=lambda a, b: definite(a).solve(b))
case("TriangularSolve", SQUARES, f32[3, 2], build=lambda a, b: definite(a).triangular_solve(b))
case("MatrixInverse", SQUARES, build=lambda a: definite(a).inverse())
case("Cholesky", SQUARES, build=lambda a: definite(a).cholesky())
case("Slogdet", SQUARES)
case("Qr", f32["n", 3, 2], build=lambda a: without_signs(a.qr()))
case("Eigh", SQUARES, build=lambda a: without_signs(a.eigh()))
case("Svd", f32["n", 3, 2], build=lambda a: without_signs(a.svd()))
case("Vjp", ROWS, f32, build=lambda x, w: ir.grad(lambda w: (x * w).sin().mean())(w))
case("Jvp", ROWS, build=lambda x: ir.jvp(lambda x: x.softmax(0), [x], [x]))
case(
    "CallWithKey",
    ROWS,
    build=lambda x: ops.call_with_key(ops.random(u32[2]), [x], ir.trace(lambda x: x.dropout(training=True), x.type)),
)
case("MaskedSet", ROWS, bit["n"], f32[4])
case("ToSize", i32)
case("NameSize", ROWS, axis=0)
case("Nonzero", WORDS)
case("Compress", ROWS, bit["n"])
case("Unique UniqueAll", i32["n", 2], axis=0)
case("NonMaxSuppression", ROWS, f32["n"], f32, max_count=3)

STAGED = {name for name in CASES if isinstance(table.lookup(name), CountingOp)}
NEVER_RUN = {"Shard", "ShardWithColumnMasks"}
RUNNABLE = sorted(CASES.keys() - NEVER_RUN - STAGED)
