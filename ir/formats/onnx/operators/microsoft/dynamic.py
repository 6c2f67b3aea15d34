"""Operators with quantised weights and a result of floats, as ONNX Runtime's dynamic quantiser writes them."""

from typing import Any, Literal

from ir import ops
from ir.core.node import Node
from ir.errors import UnsupportedError
from ir.formats.onnx.operators.common import cast, dims, widen
from ir.formats.onnx.operators.microsoft.attention import FILTER, from_projections, thirds
from ir.formats.onnx.operators.microsoft.fusions import embed_layer_norm, plus
from ir.formats.onnx.operators.microsoft.qlinear import Zero, given, real
from ir.formats.onnx.operators.quantization import dynamic_quantize_linear, matmul_integer
from ir.formats.onnx.operators.recurrent import Direction
from ir.formats.onnx.table import Site, Statistic, translates
from ir.types import f32


@translates("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Node,
    b: Node,
    a_scale: Statistic,
    b_scale: Statistic,
    a_zero: Zero = None,
    b_zero: Zero = None,
    bias: Node | None = None,
) -> Node:
    product = matmul_integer(a, b, a_zero, b_zero).cast(f32) * (widen(a_scale) * widen(b_scale))
    return plus(cast(product, a_scale.scalar), bias)


@translates("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(a: Node, b: Node, b_scale: Statistic, b_zero: Zero = None, bias: Node | None = None) -> Node:
    steps, scale, zero = dynamic_quantize_linear(a)
    return matmul_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@translates("com.microsoft.QAttention")
def attention(
    site: Site,
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Statistic,
    scale_of_weights: Statistic,
    mask: Node | None = None,
    x_zero: Zero = None,
    zero_of_weights: Zero = None,
    past: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = FILTER,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Node]:
    parts = thirds(matmul_to_float(x, weights, x_scale, scale_of_weights, x_zero, zero_of_weights, bias))
    return from_projections(site, parts, mask, past, None, num_heads, unidirectional, scale, mask_filter_value)


@translates("com.microsoft.QEmbedLayerNormalization")
def embed(ids: Node, segment_ids: Node | None = None, *rest: Zero, epsilon: float = 1e-12) -> list[Node]:
    """The rest is five tables, the mask, the tables' scales and their zero points."""
    tables, mask, scales, zeros = rest[:5], rest[5], rest[6:11], rest[11:]
    words, positions, segments, gamma, beta = (
        None if x is None else real(x, given(scale), zero) for x, scale, zero in zip(tables, scales, zeros, strict=True)
    )
    return embed_layer_norm(ids, segment_ids, words, positions, segments, gamma, beta, mask, epsilon=epsilon)[:2]


@translates("com.microsoft.DynamicQuantizeLSTM", note="with the usual activations, and without lengths or peepholes")
def lstm(
    x: Node,
    w: Node,
    r: Node,
    bias: Node | None = None,
    lengths: Node | None = None,
    first_h: Node | None = None,
    first_c: Node | None = None,
    peepholes: Node | None = None,
    w_scale: Zero = None,
    w_zero: Zero = None,
    r_scale: Zero = None,
    r_zero: Zero = None,
    *,
    hidden_size: int,
    direction: Direction = "forward",
    input_forget: Literal[0] = 0,
    activations: list[str] | None = None,
) -> list[Node]:
    """The state is quantised anew for each step, as a whole. ONNX Runtime does so for each thread's rows."""
    if lengths is not None or peepholes is not None or (activations or []) not in ([], _USUAL, _USUAL * 2):
        raise UnsupportedError("lengths, peepholes and other activations are not supported")

    def run(way: int) -> list[Node]:
        def step(state: Node, row: Node) -> tuple[Any, Node]:
            gates = row + dynamic_matmul(state[0], r[way], given(r_scale)[way], given(r_zero)[way])
            i, o, f, g = (gates[:, start : start + hidden_size] for start in range(0, 4 * hidden_size, hidden_size))
            cell = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            return (hidden, cell), hidden

        both_biases = None if bias is None else bias[way].reshape([2, -1]).sum([0])
        rows = dynamic_matmul(x, w[way], given(w_scale)[way], given(w_zero)[way], both_biases)
        first = tuple(
            ops.zeros(f32[x.shape[1], hidden_size]) if each is None else each[way] for each in (first_h, first_c)
        )
        last, outputs = ops.iterate(step, first, rows.array_to_vector(), reverse=direction == "reverse" or way == 1)
        return [outputs.vector_to_array(), *last]

    outputs, *final = (ops.stack(each) for each in zip(*map(run, range(dims(w)[0])), strict=True))
    return [outputs.permute_axes([1, 0, 2, 3]), *final]


_USUAL = ["Sigmoid", "Tanh", "Tanh"]
