"""The losses that PyTorch does not decompose."""

import math
from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.operators.common import with_gradient_of
from ir.formats.torch.table import Site, translates
from ir.types import i32

_IMPOSSIBLE = -1e30
"""The logarithm of a path that cannot be. Unlike -inf, it keeps gradients finite."""


@translates("_ctc_loss _ctc_loss.Tensor")
def _ctc_loss(
    site: Site, scores: Node, targets: Node, steps: Any, lengths: Any, blank: int, zero_infinity: bool
) -> tuple[Node]:
    """Sums over the alignments of the labels, with a blank around each."""
    batch = scores.shape[1]
    steps, lengths = (xp.asarray(each).astype(i32).reshape([batch, 1]) for each in (steps, lengths))
    states = site.graph.arange(2 * targets.shape[-1] + 1)  # type: ignore[operator]
    is_label = (states % 2).equal(1) & (states // 2 < lengths)
    places = states // 2 + (lengths.cum_sum(0) - lengths if targets.ndim == 1 else 0)
    padded = targets.astype(i32).pad(low=[0], high=[1]).broadcast_to([batch, targets.shape[-1] + 1])  # type: ignore[operator]
    labels = is_label.where(padded.take_along_axis(is_label.where(places, 0), 1), blank)
    may_skip = is_label & labels.not_equal(labels.pad(blank, low=[2], high=[0])[:, :-2])

    def step(paths: Node, row: Node) -> tuple[Node, None]:
        time, own = row
        one, two = (paths.pad(_IMPOSSIBLE, low=[shift], high=[0])[:, :-shift] for shift in (1, 2))
        after = paths.logaddexp(one).logaddexp(may_skip.where(two, _IMPOSSIBLE)) + own.take_along_axis(labels, 1)
        return (time < steps).where(after.maximum(_IMPOSSIBLE), paths), None

    start = states.equal(0).where(site.cast(0), _IMPOSSIBLE).broadcast_to(labels.shape)
    rows = ops.zip([site.graph.arange(scores.shape[0]).array_to_vector(), scores.array_to_vector()])
    paths, _ = ops.iterate(step, start, rows)
    is_end = states.equal(2 * lengths) | states.equal(2 * lengths - 1)
    loss = -is_end.where(paths, _IMPOSSIBLE).logsumexp([1])
    # PyTorch's gradient assumes that the scores are those of a softmax, and so has this further term.
    total = (site.graph.arange(scores.shape[0])[:, None] < steps.T).where(scores.exp().sum([2]), 0).sum([0])
    return ((loss > -_IMPOSSIBLE / 2).where(math.inf, with_gradient_of(loss, loss + total)),)
