"""The losses whose decompositions have other gradients than they have."""

from ir.core.node import Node
from ir.formats.torch.operators.common import vector, widened
from ir.formats.torch.table import Site, translates
from ir.types import bit, i32


def _reduced(losses: Node, reduction: int) -> Node:
    return losses.mean() if reduction == 1 else losses.sum() if reduction == 2 else losses


@translates("binary_cross_entropy")
def _binary_cross_entropy(site: Site, x: Node, target: Node, weight: Node | None, reduction: int) -> Node:
    """At 0 and 1 its logarithms and its gradient are both bounded, each in its own way."""
    x = site.graph.assert_("a probability lies outside of 0 to 1", ((x >= 0) & (x <= 1)).all(), x)
    x, aim = widened(x), widened(target)
    is_extreme = x * (1 - x) < 1e-12
    fixed, usual = x.stop_gradient(), is_extreme.where(0.5, x)
    bounded = (aim - 1) * (-fixed).log1p().maximum(-100) - aim * fixed.log().maximum(-100)
    extreme = bounded + (x - fixed) * (fixed - aim) * 1e12
    losses = is_extreme.where(extreme, (aim - 1) * (-usual).log1p() - aim * usual.log())
    return site.cast(_reduced(losses if weight is None else losses * widened(weight), reduction))


@translates("multi_margin_loss")
def _multi_margin(
    site: Site, x: Node, target: Node, power: int, margin: float, weight: Node | None, reduction: int
) -> Node:
    x, target = x.reshape([-1, vector(x).shape[-1]]), target.reshape([-1, 1])
    excess = (margin - x.take_along_axis(target, 1) + x).relu() ** power
    excess = target.equal(site.graph.arange(x.shape[1], target.dtype)).where(0, excess)
    return site.shaped(_reduced((excess if weight is None else excess * weight.gather(target)).mean([1]), reduction))


@translates("multilabel_margin_loss_forward")
def _multilabel_margin(site: Site, x: Node, target: Node, reduction: int) -> tuple[Node]:
    """Each row lists its labels, up to a -1."""
    x, target = (each.reshape([-1, vector(each).shape[-1]]) for each in (x, target))
    counts = (target < 0).cast(i32).cum_sum(1).equal(0)
    labels = counts.where(target, 0)
    is_label = (labels.one_hot(x.shape[1], bit) & counts[..., None]).any([1])
    excess = (1 - x.take_along_axis(labels, 1)[..., None] + x[:, None]).relu()
    return (
        site.shaped(_reduced((counts[..., None] & ~is_label[:, None]).where(excess, 0).sum([1]).mean([1]), reduction)),
    )
