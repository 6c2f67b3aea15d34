"""The process that holds a device's compiler. It answers each pickled request with the figures, or XLA's complaint."""

import math
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from lower.targets.costs import flops_and_bytes


def _compile(
    serialized: bytes, devices: Sequence[Any], axes: Mapping[str, int], specs: Sequence[Any], donated: Sequence[int]
) -> dict[str, Any]:
    exported = jax.export.deserialize(bytearray(serialized))
    grid = np.reshape(devices[: math.prod(axes.values())], tuple(axes.values()))
    mesh = Mesh(grid, tuple(axes), axis_types=(AxisType.Auto,) * len(axes))
    arguments = [
        jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=NamedSharding(mesh, PartitionSpec(*spec)))
        for each, spec in zip(exported.in_avals, specs, strict=True)
    ]
    lowered = jax.jit(exported.call, donate_argnums=donated, keep_unused=True).lower(*arguments)
    start = time.perf_counter()
    compiled = lowered.compile()
    seconds, memory, hlo = time.perf_counter() - start, compiled.memory_analysis(), compiled.as_text() or ""
    assert memory is not None
    if devices[0].platform == "tpu":
        cost = compiled.cost_analysis() or {}
        flops, moved = _known(cost.get("flops")), _known(cost.get("bytes accessed"))
    else:
        flops, moved = flops_and_bytes(hlo)
    return {
        "compile_seconds": seconds,
        "argument_bytes": memory.argument_size_in_bytes,
        "result_bytes": memory.output_size_in_bytes - memory.alias_size_in_bytes,
        "temporary_bytes": memory.temp_size_in_bytes,
        "flops": flops,
        "bytes_moved": moved,
        "hlo": hlo,
    }


def _known(figure: float | None) -> int | None:
    """A custom call makes XLA's figures negative."""
    return None if figure is None or figure < 0 else int(figure)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code prints too.
    jax.devices()  # Which registers the plugins.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        topology, serialized, *placement = pickle.load(sys.stdin.buffer)
        stage = "start"
        try:
            devices, stage = topologies.get_topology_desc(**topology).devices, "compile"
            reply = "done", _compile(serialized, devices, *placement)
        except Exception as error:
            reply = stage, {"error": str(error)}
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
