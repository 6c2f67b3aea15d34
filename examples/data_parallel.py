"""Trains a small network on a batch that is divided between two processes, each with two CPU devices.

Run without arguments, it starts both on this machine. On a cluster, each host runs `train` with its own number.
"""

import socket
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import ir
import lower

PROCESSES, BATCH, STEPS = 2, 64, 60


def build() -> ir.Graph:
    rng = np.random.default_rng(0)

    def loss(x: ir.Node, y: ir.Node) -> ir.Node:
        first = ir.ops.parameter("first", rng.normal(0, 0.5, (4, 16)).astype(np.float32))
        second = ir.ops.parameter("second", rng.normal(0, 0.25, 16).astype(np.float32))
        return (((x @ first).tanh() @ second - y) ** 2).mean()

    return ir.trace(loss, ir.f32["batch", 4], ir.f32["batch"])


def fit(loss: lower.Compiled, x: jax.Array, y: jax.Array) -> list[float]:
    @jax.jit
    def step(parameters: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        value, gradients = jax.value_and_grad(loss.apply)(parameters, x, y)
        return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, parameters, gradients), value

    parameters, losses = loss.parameters, []
    for _ in range(STEPS):
        parameters, value = step(parameters, x, y)
        losses.append(float(value))
    return losses


def data() -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(1).normal(size=(BATCH, 4)).astype(np.float32)
    return x, np.sin(x[:, 0]) - x[:, 1] / 2


def train(coordinator: str, process: int) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        coordinator, PROCESSES, process, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )
    mesh, by_rows = jax.sharding.Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data")
    loss = lower.compile(build(), mesh=mesh, shardings={"x": by_rows, "y": by_rows})
    own = (np.split(array, PROCESSES)[process] for array in data())
    losses = fit(loss, *(jax.make_array_from_process_local_data(NamedSharding(mesh, by_rows), part) for part in own))
    print(f"losses on {mesh.size} devices:", *losses)
    jax.distributed.shutdown()


def main() -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = [[sys.executable, __file__, coordinator, str(process)] for process in range(PROCESSES)]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    alone = fit(lower.compile(build()), *data())
    for output in outputs:
        losses = list(map(float, output.partition("losses on 4 devices:")[2].split()))
        np.testing.assert_allclose(losses, alone, rtol=1e-3)
    print(f"loss {alone[0]:.3f} to {alone[-1]:.3f}, the same on one device as on four in two processes")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 1 else main()
