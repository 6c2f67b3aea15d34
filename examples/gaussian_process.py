"""A Gaussian process whose length scale, amplitude and noise are fitted by its marginal likelihood."""

import numpy as np

import ir
import ir.numpy as xp
import lower

NOISE = 0.1


def kernel(logs: ir.Node, a: ir.Node, b: ir.Node) -> ir.Node:
    scale, amplitude, _ = xp.exp(logs)
    return amplitude**2 * xp.exp(-0.5 * ((a[:, None] - b) / scale) ** 2)


def covariance(logs: ir.Node, x: ir.Node) -> ir.Node:
    return kernel(logs, x, x) + xp.exp(2 * logs[2]) * xp.eye(x.shape[0], dtype=x.dtype)


def surprise(logs: ir.Node, x: ir.Node, y: ir.Node) -> ir.Node:
    """The negative logarithm of the marginal likelihood, for each point."""
    factor = xp.linalg.cholesky(covariance(logs, x))
    whitened = xp.linalg.solve_triangular(factor, y, lower=True)
    return xp.mean(0.5 * whitened**2 + xp.log(xp.linalg.diagonal(factor))) + 0.5 * np.log(2 * np.pi)


def predict(logs: ir.Node, x: ir.Node, y: ir.Node, points: ir.Node) -> ir.Node:
    return kernel(logs, points, x) @ xp.linalg.solve(covariance(logs, x), y)


def main() -> None:
    rng = np.random.default_rng(0)
    x, points = rng.uniform(-3, 3, 80), np.linspace(-3, 3, 50)
    y = np.sin(2 * x) + rng.normal(0, NOISE, x.shape)
    types = ir.f64[3], ir.f64["n"], ir.f64["n"]

    slope, logs = lower.compile(ir.trace(ir.grad(surprise), *types)), np.zeros(3)
    for _ in range(300):
        logs = logs - 0.1 * slope(logs, x, y)
    scale, amplitude, noise = np.exp(logs)
    error = np.abs(lower.compile(ir.trace(predict, *types, points))(logs, x, y, points) - np.sin(2 * points)).max()
    print(f"length scale {scale:.2f}, amplitude {amplitude:.2f}, noise {noise:.3f}; largest error {error:.3f}")
    assert abs(noise - NOISE) < 0.03 and error < 2 * NOISE


if __name__ == "__main__":
    main()
