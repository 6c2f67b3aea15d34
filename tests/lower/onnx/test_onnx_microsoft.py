"""ONNX Runtime's own operators, against ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import ir
import lower
from tests.lower.onnx.building import assert_same, in_onnxruntime, interpret, one_node

rng = np.random.default_rng(0)
CASES = []


def f(*shape):
    return rng.normal(size=shape).astype(np.float32)


def whole(dtype, *shape, low=None, high=None):
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min if low is None else low, high or limits.max + 1, shape).astype(dtype)


def quantised(dtype, *shape):
    """The steps, a scale and a zero point."""
    return [whole(dtype, *shape), *grid(dtype)]


def grid(dtype, scale=0.02):
    return [np.float32(scale * rng.uniform(1, 1.5)), dtype(rng.integers(-5, 5) + 128 * (dtype is np.uint8))]


def case(name, inputs, outputs=1, stored=(), tolerance=1e-4, **attributes):
    operator, opset = (name, 21) if name == "SimplifiedLayerNormalization" else (f"com.microsoft.{name}", 1)
    CASES.append(pytest.param(*one_node(operator, opset, inputs, outputs, stored, **attributes), tolerance, id=name))


def norms_and_activations():
    x, with_sum = f(2, 3, 8), ["y", "", "", "sum"]
    case("SimplifiedLayerNormalization", [x, f(8)], axis=-1, epsilon=1e-3)
    case("SimplifiedLayerNormalization", [x, f(3, 8)], axis=1)
    for skip in (f(2, 3, 8), f(1, 3, 8), f(3, 8)):
        case("SkipLayerNormalization", [x, skip, f(8), f(8), f(8)], with_sum, epsilon=1e-3)
        case("SkipSimplifiedLayerNormalization", [x, skip, f(8)], with_sum)
    case("SkipLayerNormalization", [x, x, f(8)], 3)
    case("SkipSimplifiedLayerNormalization", [x, x, f(8), f(8)], ["y", "", "inverse"])
    ids, segments, mask = (
        whole(np.int32, 2, 3, low=0, high=5),
        np.int32([[0, 1, 1]] * 2),
        np.int32([[1, 1, 0], [1, 1, 1]]),
    )
    case("EmbedLayerNormalization", [ids, segments, f(5, 8), f(6, 8), f(2, 8), f(8), f(8), mask], 3)
    case("EmbedLayerNormalization", [ids, None, f(5, 8), f(6, 8), None, f(8), f(8), None, ids[:1]], 2)
    tables = [quantised(np.uint8, *shape) for shape in [(5, 8), (6, 8), (2, 8), (8,), (8,)]]
    steps, scales, zeros = zip(*tables, strict=True)
    case("QEmbedLayerNormalization", [ids, segments, *steps, mask, *scales, *zeros], 2)
    for name, inputs in {"Gelu": [x], "BiasGelu": [x, f(8)], "FastGelu": [x, f(8)], "QuickGelu": [x]}.items():
        case(name, inputs)
    case("QuickGelu", [x], alpha=1.0)


def fused_products():
    for a, b in itertools.product([0, 1], repeat=2):
        case("FusedMatMul", [f(2, 4, 4), f(4, 4)], transA=a, transB=b, alpha=0.5)
        case("FusedMatMul", [f(3, 3, 3, 3), f(3, 3, 3, 3)], transBatchA=a, transBatchB=b, transA=b)
    activations = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.2],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }
    for name, numbers in activations.items():
        given = {"activation_params": numbers} if numbers else {}
        case("FusedConv", [f(1, 4, 5, 5), f(6, 2, 3, 3), f(6)], activation=name, group=2, pads=[1, 0, 1, 0], **given)
    case("FusedConv", [f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), f(1, 3, 3, 3)], activation="Relu")
    case("FusedGemm", [f(3, 4), f(5, 4), f(5)], transB=1, activation="LeakyRelu", activation_alpha=0.1)
    case("FusedGemm", [f(3, 4), f(4, 5)], activation="Tanh", alpha=0.5)


def attention():
    x, weights, bias = f(2, 3, 8), f(8, 24) / 3, f(24)
    masks = [
        None,
        np.int32([2, 3]),
        np.int32([3, 3, 1, 0]),
        np.int32([[1, 0, 1], [1, 1, 0]]),
        whole(np.int32, 2, 3, 3, low=0, high=2) | np.eye(3, dtype=np.int32),
    ]
    for mask, is_causal in itertools.product(masks, [0, 1]):
        case("Attention", [x, weights, bias, mask], num_heads=2, unidirectional=is_causal)
        if mask is None or mask.shape != (4,):
            case("MultiHeadAttention", [x, f(2, 3, 8), f(2, 3, 8), bias, mask], num_heads=2, unidirectional=is_causal)
    case("Attention", [x, weights, bias, np.int32([0, 1])], num_heads=2, tolerance=2e-3)
    case("Attention", [x, weights, bias, masks[3], None, f(1, 2, 3, 3)], num_heads=2, scale=0.3, mask_filter_value=-2.0)
    case("Attention", [x, f(8, 28), f(28)], num_heads=2, qkv_hidden_sizes=[8, 8, 12])
    case(
        "Attention",
        [x, weights, bias, np.int32([[0, 1, 1, 1, 1]] * 2), f(2, 2, 2, 2, 4)],
        2,
        num_heads=2,
        unidirectional=1,
    )
    case("MultiHeadAttention", [x, f(2, 5, 8), f(2, 5, 12), f(28), None, f(2, 1, 3, 5)], num_heads=2, scale=0.2)
    case("MultiHeadAttention", [x, f(2, 2, 5, 4), f(2, 2, 5, 4)], num_heads=2)
    for length, is_causal in itertools.product([1, 3], [0, 1]):
        new = [f(2, length, 8) for _ in "qkv"]
        case(
            "MultiHeadAttention",
            [*new, bias, None, None, f(2, 2, 4, 4), f(2, 2, 4, 4)],
            3,
            num_heads=2,
            unidirectional=is_causal,
        )
    for positions, interleaved in itertools.product([np.int64([2]), np.int64([[0, 4, 2], [1, 1, 3]])], [0, 1]):
        case("RotaryEmbedding", [x, positions, f(6, 2), f(6, 2)], interleaved=interleaved)
        case(
            "RotaryEmbedding",
            [f(2, 2, 3, 8), positions, f(6, 2), f(6, 2)],
            interleaved=interleaved,
            num_heads=2,
            rotary_embedding_dim=4,
        )


def grouped_attention():
    def grouped(length, past, ends, total, *rest, is_packed=False, **attributes):
        batch, depth = len(ends), 16
        new = (
            [f(batch, length, 8 * depth), None, None] if is_packed else [f(batch, length, n * depth) for n in (4, 2, 2)]
        )
        cache = [None if past is None else f(batch, 2, past, depth) for _ in "kv"]
        inputs = [*new, *cache, np.int32(ends) - 1, np.int32(total), *rest]
        case("GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, **attributes)

    for step in [(3, None, [3, 3], 3), (3, 0, [3], 3), (1, 4, [5, 5], 5), (1, 4, [3, 5], 5), (2, 4, [6], 6)]:
        grouped(*step)
        grouped(*step, f(8, 8), f(8, 8), do_rotary=1, is_packed=True, scale=0.1)
        grouped(*step, f(8, 8), f(8, 8), do_rotary=1, rotary_interleaved=1, local_window_size=2)
        grouped(*step, softcap=1.5, smooth_softmax=1)
        grouped(*step, None, None, None, f(1, 4, step[0], step[3]), f(4))
    grouped(3, None, [2, 3], 3)
    grouped(1, 8, [3, 5], 5)
    grouped(1, 4, [5, 5], 5, f(8, 8), f(8, 8), np.int64([[1], [6]]), do_rotary=1)


def blocks():
    for bits, (depth, size) in itertools.product([2, 4, 8], [(64, 32), (40, 16)]):
        count = -(-depth // size)
        inputs = [f(2, 3, depth), whole(np.uint8, 5, count, size * bits // 8), f(5, count) / 2**bits]
        given = {"K": depth, "N": 5, "bits": bits, "block_size": size, "stored": [1, 2]}
        case("MatMulNBits", inputs, **given)
        case("MatMulNBits", [*inputs, whole(np.uint8, 5, -(-count * bits // 8)), None, f(5)], **given)
        if bits == 4:
            case("MatMulNBits", [*inputs, f(5, count)], **given)
            case("MatMulNBits", [*inputs, None, whole(np.int32, depth, low=0, high=count)], **given)
    ids = np.int64([[0, 3], [-1, 2]])
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        case(
            "GatherBlockQuantized",
            [whole(dtype, 4, 40), ids, f(4, 3), whole(dtype, 4, 3)],
            stored=[0, 3],
            block_size=16,
        )
        case("GatherBlockQuantized", [whole(dtype, 32, 5), ids, f(2, 5)], stored=[0], block_size=16, quantize_axis=0)
        case(
            "GatherBlockQuantized",
            [whole(dtype, 32, 5), ids, f(2, 5)],
            stored=[0],
            block_size=16,
            quantize_axis=0,
            gather_axis=1,
        )
    for bits in (4, 8):
        inputs = [whole(np.uint8, 4, 6 * bits), ids, f(4, 3)]
        case("GatherBlockQuantized", inputs, block_size=16, bits=bits)
        case("GatherBlockQuantized", [*inputs, whole(np.uint8, 4, -(-3 * bits // 8))], block_size=16, bits=bits)


def static_quantisation():
    for dtype in (np.uint8, np.int8):
        x, image, out = quantised(dtype, 3, 4), quantised(dtype, 1, 4, 5, 5), grid(dtype, 0.03)
        for name in ("QLinearAdd", "QLinearMul"):
            case(name, [*x, *quantised(dtype, 4), *out])
        case("QLinearSigmoid", [*x, *grid(dtype, 0.005)])
        case("QLinearLeakyRelu", [*x, *out], alpha=0.1)
        for opset in (11, 13):
            case("QLinearSoftmax", [*image, np.float32(1 / 256), dtype(np.iinfo(dtype).min)], axis=2, opset=opset)
        for is_last in (0, 1):
            case("QLinearGlobalAveragePool", [*image, *out], channels_last=is_last)
            case("QLinearAveragePool", [*image, *out], channels_last=is_last, kernel_shape=[2, 2], pads=[1, 0, 0, 1])
        case("QLinearConcat", [*out, *x, *quantised(dtype, 3, 2)], axis=1)
        case("QLinearWhere", [f(3, 4) > 0, *x, *quantised(dtype, 3, 4), *out])
        product = [
            *x,
            whole(np.int8, 5, 4, low=-64, high=64),
            abs(f(5)) / 50,
            np.zeros(5, np.int8),
            whole(np.int32, 5, low=-99, high=99),
        ]
        case("QGemm", product, transB=1, alpha=0.5)
        case("QGemm", [*product, *out], transB=1)
        kernel = [whole(np.int8, 3, 5, 2, 2, low=-64, high=64), np.float32(0.002), np.int8(0)]
        case("QLinearConv", [*image, *kernel, *out], channels_last=1)


def dynamic_quantisation():
    def weights(*shape):
        """Of 7 bits, since ONNX Runtime's sums of pairs saturate on a CPU without VNNI."""
        return whole(np.int8, *shape, low=-64, high=64)

    x, x_scale, x_zero = quantised(np.uint8, 2, 3, 8)
    for scale, zero in [grid(np.int8), (abs(f(24)) / 90, np.zeros(24, np.int8))]:
        case("DynamicQuantizeMatMul", [f(2, 3, 8), weights(8, 24), scale, zero, f(24)])
        case("MatMulIntegerToFloat", [x, weights(8, 24), x_scale, scale, x_zero, zero, f(24)])
        case("QAttention", [x, weights(8, 24), f(24), x_scale, scale, np.int32([2, 3]), x_zero, zero], num_heads=2)
    for direction, ways in {"forward": 1, "reverse": 1, "bidirectional": 2}.items():
        grids = [np.full(ways, 0.01, np.float32), np.zeros(ways, np.int8)] * 2
        inputs = [
            f(4, 1, 3),
            weights(ways, 3, 20),
            weights(ways, 5, 20),
            f(ways, 40),
            None,
            f(ways, 1, 5),
            f(ways, 1, 5),
            None,
        ]
        case("DynamicQuantizeLSTM", [*inputs, *grids], 3, hidden_size=5, direction=direction)


for family in (
    norms_and_activations,
    fused_products,
    attention,
    grouped_attention,
    blocks,
    static_quantisation,
    dynamic_quantisation,
):
    family()


@pytest.mark.parametrize(("model", "feeds", "tolerance"), CASES)
def test_an_operator_gives_what_onnxruntime_does(model, feeds, tolerance):
    assert_same(interpret(model, feeds), in_onnxruntime(model, feeds), tolerance)


@pytest.mark.parametrize(
    ("model", "feeds", "tolerance"),
    [
        pytest.param(*each.values, id=each.id, marks=[pytest.mark.slow] * (at % 16 != 0))
        for at, each in enumerate(CASES)
    ],
)
def test_it_does_so_compiled(model, feeds, tolerance):
    assert_same(list(lower.onnx.load(model)(**feeds).values()), in_onnxruntime(model, feeds), tolerance)


def test_a_length_beyond_the_cache_fails_the_run():
    inputs = [f(1, 1, 16), f(1, 1, 8), f(1, 1, 8), f(1, 1, 2, 8), f(1, 1, 2, 8), np.int32([3]), np.int32(3)]
    model, feeds = one_node("com.microsoft.GroupQueryAttention", 1, inputs, 3, num_heads=2, kv_num_heads=1)
    with pytest.raises(ir.RunError, match="seqlens_k"):
        lower.onnx.load(model)(**feeds)


def test_an_attribute_that_is_not_honoured_is_refused_by_node():
    model, _ = one_node("com.microsoft.Attention", 1, [f(1, 2, 4), f(4, 12), f(12)], num_heads=2, do_rotary=1)
    with pytest.raises(ir.UnsupportedError, match=r"Attention.*do_rotary"):
        lower.onnx.load(model)
