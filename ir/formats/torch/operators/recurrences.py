"""Recurrent layers, with a node for each layer and direction."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.table import Site, require, translates


def _recur(
    op: Callable[..., Node],
    site: Site,
    x: Node,
    first: Any,
    weights: Sequence[Node],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> tuple[Node, ...]:
    states, directions, each = [first] if isinstance(first, Node) else first, 1 + is_bidirectional, 2 + 2 * has_biases
    require(len(weights) == layers * directions * each, "an LSTM with proj_size is not supported")
    lasts = []
    for layer in range(layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            own = [*weights[number * each : (number + 1) * each], None, None][:4]
            output, last = op(
                x, *own, *(state[number] for state in states), reverse=number % directions == 1, batch_first=batch_first
            )
            outputs.append(output)
            lasts.append(list(last) if len(states) == 2 else [last])
        x = xp.concat(outputs, axis=-1)
        if training and dropout and layer < layers - 1:
            x = x.dropout(dropout, training=True)
    return x, *map(xp.stack, zip(*lasts, strict=True))


translates("lstm.input")(functools.partial(_recur, ops.lstm))
translates("gru.input")(functools.partial(_recur, ops.gru))
translates("rnn_tanh.input")(functools.partial(_recur, ops.rnn))
translates("rnn_relu.input")(functools.partial(_recur, functools.partial(ops.rnn, activations=["relu"])))
