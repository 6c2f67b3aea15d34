"""`lower.sciml.evaluate` against sbmlsim's, in float64, on networks of the PEtab SciML test suite."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Peer, Race, Row, assert_close
from lower import sciml

try:
    import h5py
    import sbmlsim.sciml.backend
    import sbmlsim.sciml.interpreter
except ImportError as error:
    ABSENT = f"{error}; install 'sbmlsim[sciml]==0.14.0', which needs Python 3.13"
else:
    ABSENT = ""

CASES = Path(__file__).parents[2] / "shared" / "conformance" / "sciml"
BATCH = 1000
CLOSE = assert_close(1e-10)


def rows() -> Iterator[Row]:
    if ABSENT or not CASES.is_dir():
        print(f"sciml: no rows: {ABSENT or f'the PEtab SciML cases are not in {CASES}'}", file=sys.stderr)
        return
    yield from _case("001", "perceptron", single=2, batch=100)
    yield from _case("018", "convolutional network", single=10, batch=None)


def _case(number: str, title: str, *, single: float, batch: float | None) -> Iterator[Row]:
    files = CASES / number / "net.yaml", CASES / number / "net_ps_1.hdf5"
    with h5py.File(CASES / number / "net_input_1.hdf5") as file:
        x = file["inputs/input0/data"][()]
    network, reference = sciml.load(*files), sbmlsim.sciml.Network.from_files(*files)
    ours = _bound(sciml.evaluate, network, sciml.JaxBackend())
    theirs = _bound(sbmlsim.sciml.interpreter.evaluate, reference, sbmlsim.sciml.backend.NumpyBackend())
    yield Race(
        f"case {number} ({title}), one input",
        lambda: ours(x),
        [Peer("sbmlsim", lambda: theirs(x), single, CLOSE)],
        True,
    )

    rows = np.random.default_rng(0).uniform(size=(BATCH, *x.shape))
    join = np.stack if x.ndim == 1 else np.concatenate
    together = join(rows)
    peers = [
        Peer("sbmlsim, a call for each", lambda: join([theirs(row) for row in rows]), batch, CLOSE),
        Peer("sbmlsim, one call", lambda: theirs(together), None, CLOSE),
    ]
    yield Race(f"case {number}, {BATCH:,} inputs at once", lambda: ours(together), peers)


def _bound(evaluate: Callable[..., Any], network: Any, backend: Any) -> Callable[[Any], Any]:
    return lambda x: evaluate(network.model, network.parameters, [x], backend)[0]
