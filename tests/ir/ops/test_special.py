"""Special functions on XLA beside SciPy, at negative arguments and poles too."""

import numpy as np
import pytest
import scipy.special

import ir
import lower
from ir import ops
from tests.support.trees import assert_trees_equal

X = np.array([-8.7, -3, -2.5, -0.99, -0.2, 0, 0.3, 1, 2, 7.5, 40])


def test_values_agree_with_the_interpreter():
    def build(x):
        unary = ops.erfc, ops.erfinv, ops.ndtri, ops.lgamma, ops.digamma, ops.bessel_i0e, ops.bessel_i1e
        shape = abs(x[:, None]) + 0.5
        binary = shape.igamma(abs(x)), shape.igammac(abs(x)), x[:, None].zeta(x)
        return *(op(x) for op in unary), *(x.polygamma(n) for n in (1, 2, 3)), *binary

    graph = ir.trace(build, X)
    assert_trees_equal(lower.compile(graph)(X), ir.evaluate(graph, [X]), slack=1e4)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_of_lgamma(order):
    function, x = ops.lgamma, X[np.round(X) != X]
    for _ in range(order):
        function = ir.grad(function)
    found = lower.compile(ir.trace(ir.vmap(function), x))(x)
    np.testing.assert_allclose(found, scipy.special.polygamma(order - 1, x), 1e-8)
