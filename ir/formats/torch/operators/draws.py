"""Random numbers. They follow the call's `key=`, and are not those that PyTorch would draw."""

from typing import Any

import ir.numpy as xp
from ir import ops
from ir.core.node import Node
from ir.formats.torch.table import Site, translates
from ir.types import ArrayType, bit, f32, f64, i64, u64


def _exponential(site: Site, shape: Any) -> Node:
    return -(-ops.random_uniform(ArrayType(tuple(shape), f64 if site.scalar is f64 else f32))).log1p()


@translates("native_dropout")
def _dropout(site: Site, x: Node, rate: float, training: bool | None) -> tuple[Node, Any]:
    if training is False:
        return x, lambda: xp.ones(x.shape, dtype=bit)
    kept = ops.random_bernoulli(1 - rate, x.shape)
    return kept.where(x * (0 if rate == 1 else 1 / (1 - rate)), 0), kept


translates("rand rand.generator rand_like")(lambda site, *_: ops.random_uniform(site.type))
translates("randn randn.generator randn_like")(lambda site, *_: ops.random_normal(site.type))
translates("uniform")(lambda site, x, low, high: ops.random_uniform(site.type, low, high))
translates("exponential")(lambda site, x, rate: site.cast(_exponential(site, x.shape) / rate))
translates("randperm randperm.generator")(lambda site, n: site.cast(ops.random_permutation(n)))
translates("normal_functional")(lambda site, x, mean, deviation: ops.random_normal(site.type, mean, deviation))


@translates("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float")
def _normal(site: Site, mean: Any, deviation: Any, size: Any = None) -> Node:
    return (ops.random_normal(site.type) * site.cast(deviation) + site.cast(mean)).stop_gradient()


@translates("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(site: Site, x: Node, probability: Any = None) -> Node:
    return site.cast(ops.random_bernoulli(x if probability is None else probability, site.shape))


def _integers(site: Site, low: Any, high: Any) -> Node:
    words = ops.random(site.type.with_scalar(u64))
    return site.cast((words % site.cast(high - low, i64).cast(u64)).cast(i64) + low)


translates("randint randint.generator")(lambda site, high, size: _integers(site, 0, high))
translates("randint.low randint.low_generator")(lambda site, low, high, size: _integers(site, low, high))
translates("randint_like")(lambda site, x, high: _integers(site, 0, high))
translates("randint_like.low_dtype")(lambda site, x, low, high: _integers(site, low, high))


@translates("multinomial")
def _multinomial(site: Site, weights: Node, number: Any, replaces: bool) -> Node:
    logits = weights.stop_gradient().astype(f64 if weights.dtype is f64 else f32).log()
    if replaces or number == 1:
        return site.cast(logits[..., None, :].broadcast_to([*site.shape, logits.shape[-1]]).random_categorical())
    is_valid = logits.max([-1]).is_finite().all()
    logits = site.graph.assert_("the weights are negative, not finite or all 0", is_valid, logits)
    return site.cast((logits - _exponential(site, logits.shape).astype(logits.dtype).log()).top_indices(number))
