"""Complex numbers and linear algebra: checks, gradients, padding and files. `tests/ir/numpy/` compares their values."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import ir
import ir.numpy as xp
import lower
from ir import c64, c128, f32, f64, ops
from tests.support.engines import both_engines
from tests.support.trees import assert_trees_equal

RANDOM = np.random.default_rng(0)
A, DIRECTION = RANDOM.normal(size=(2, 2, 3, 3))
SINGULAR = np.float32([[1, 2], [2, 4]])


def definite(a):
    return a @ xp.conj(a.mT) + xp.eye(3, dtype=a.dtype)


FUNCTIONS = {
    "solve": lambda a: xp.linalg.solve(a, a.mT[0] + 1),
    "triangular": lambda a: xp.linalg.solve_triangular(a, a.mT, lower=True),
    "inverse": xp.linalg.inv,
    "cholesky": lambda a: xp.linalg.cholesky(definite(a)),
    "slogdet": lambda a: xp.linalg.slogdet(a).logabsdet,
    "pinv": lambda a: xp.linalg.pinv(a[..., :2] @ a[..., :2, :], rtol=1e-9),
    "det": xp.linalg.det,
    "qr": lambda a: xp.linalg.qr(a).R + xp.linalg.qr(a).Q,
    "eigh": lambda a: (found := xp.linalg.eigh(definite(a))).eigenvalues[..., None] * abs(found.eigenvectors),
    "svd": lambda a: (found := xp.linalg.svd(a)).S[..., None] * abs(found.U),
    "fft": lambda a: xp.fft.irfft(xp.fft.ifft(xp.fft.fftn(a) ** 2), axis=1) + xp.fft.rfft(a.real, n=4).imag[:, :1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_of_real_and_complex_matrices_agree_with_finite_differences(name):
    def loss(a):
        return sum((abs(FUNCTIONS[name](each)) + 1).log().sum() for each in (a, a.complex(a.sin())))

    graph = ir.trace(loss, A)
    slope = (ir.evaluate(graph, [A + 1e-6 * DIRECTION]) - ir.evaluate(graph, [A - 1e-6 * DIRECTION])) / 2e-6
    assert np.vdot(lower.compile(ir.trace(ir.grad(loss), A))(A), DIRECTION) == pytest.approx(slope, 1e-6)


@both_engines
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (xp.linalg.inv, r"MatrixInverse.*singular"),
        (lambda a: xp.linalg.solve(a, a[0]), r"Solve.*singular"),
        (lambda a: xp.linalg.solve_triangular(a - 4, a), r"TriangularSolve.*singular"),
        (lambda a: xp.linalg.cholesky(a - 3), r"Cholesky, test_matrices.py.*not positive definite"),
        (ir.grad(lambda a: xp.linalg.cholesky(-a).sum()), r"Cholesky.*not positive definite"),
    ],
)
def test_a_matrix_without_an_answer_fails_by_node(engine, build, message):
    with pytest.raises(ir.RunError, match=message):
        engine(ir.trace(build, SINGULAR))(SINGULAR)


@both_engines
def test_a_matrix_with_a_nan_gives_nan_and_leaves_its_batch_alone(engine):
    def build(a):
        return xp.linalg.inv(a), xp.linalg.cholesky(a), xp.linalg.svdvals(a), xp.linalg.eigvalsh(a)

    batch = np.float32([[[2, 0], [0, 2]], [[1, np.nan], [np.nan, 1]]])
    for result in engine(ir.trace(build, batch))(batch):
        assert np.isfinite(result[0]).all() and np.isnan(result[1]).any()


def test_the_gradient_of_a_padded_system_is_exact():
    def loss(x):
        kernel = x @ x.T + xp.eye(x.shape[0])
        return xp.linalg.solve(kernel, x).sum() + xp.linalg.diagonal(xp.linalg.cholesky(kernel)).log().sum()

    graph, x = ir.trace(ir.value_and_grad(loss), f32["n", 3]), np.float32(A[0])
    padded = lower.compile(graph, buckets={"n": [5]}, pad_values={"x": np.nan})
    assert_trees_equal(padded(x), ir.evaluate(graph, [x]), slack=10)


def test_factorisations_run_in_a_fresh_process_from_an_artifact_and_from_the_cache(tmp_path):
    """JAX finds LAPACK only when it lowers such an op, and neither of these lowers any."""
    graph = ir.trace(
        lambda a: xp.linalg.inv(a).sum() + xp.linalg.cholesky(a).sum() + xp.linalg.svdvals(a)[0], f32[2, 2]
    )
    lower.export(graph, tmp_path / "m.lowered")
    ir.save(graph, tmp_path / "m.ir")
    lower.compile(ir.load(tmp_path / "m.ir"), cache=tmp_path)(4 * np.eye(2))
    for function in "lower.load_exported('m.lowered')", "lower.compile(ir.load('m.ir'), cache='.')":
        code = f"import ir, lower; print({function}([[4, 0], [0, 4]]))"
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout == "8.5\n", done.stderr[-500:]


@pytest.mark.parametrize("scalar", [c64, c128])
def test_complex_values_survive_files(scalar, tmp_path):
    small = np.array([1 + 2j, complex(-0.0, np.inf), complex(np.nan, 0.1)], scalar.dtype)
    large = (np.arange(5000) * (1 - 1j)).astype(scalar.dtype)
    graph = ir.trace(lambda z: (ops.constant(scalar[3], small), ops.parameter("w", large) * z + 2j), scalar)
    ir.save(graph, tmp_path / "m.ir")
    lower.export(graph, tmp_path / "m.lowered")
    for kept, scaled in ir.evaluate(ir.load(tmp_path / "m.ir"), [1j]), lower.load_exported(tmp_path / "m.lowered")(1j):
        assert np.asarray(kept).tobytes() == small.tobytes()
        assert_trees_equal(scaled, large * 1j + 2j)


def test_a_gradient_by_a_complex_number_follows_jax():
    z = np.complex64([1 + 2j, -3j])
    loss = lambda z: (z * z).imag.sum() + abs(z).sum()  # noqa: E731
    assert_trees_equal(ir.evaluate(ir.trace(ir.grad(loss), z), [z]), jax.grad(loss)(z))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda z: z < z, "no complex numbers"),
        (lambda z: z.max(), "no complex numbers"),
        (lambda z: z.cast(f64), "drop the imaginary part"),
        (lambda z: z.real + 1j, "got complex ones"),
        (lambda z: z.real.cast(ir.f16).inverse(), "expected f32, f64, c64 or c128"),
        (lambda z: z[:1].cholesky(), "square"),
    ],
)
def test_what_has_no_meaning_is_refused(build, message):
    with pytest.raises(ir.GraphError, match=message):
        ir.trace(build, c64[2, 2])
