"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import for_each_axis
from ir.formats.torch.table import Site, translates

Ints = Sequence[int]


@translates("convolution")
def _convolution(
    site: Site,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    is_transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Node:
    stride, padding, dilation = (for_each_axis(each, x.ndim - 2) for each in (stride, padding, dilation))
    steps: dict[str, Any] = {
        "stride": stride,
        "pad_low": padding,
        "pad_high": padding,
        "dilation": dilation,
        "groups": groups,
    }
    if is_transposed:
        return ops.conv_transpose(x, weight, bias, output_padding=for_each_axis(output_padding, x.ndim - 2), **steps)
    return ops.conv(x, weight, bias, **steps)
