"""XLA's compiler for one target, which runs in a child process."""

import contextlib
import importlib.util
import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ir.errors import RunError, UnsupportedError, shortened
from lower.targets.devices import find_target

ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_X64": "1",
    "JAX_ENABLE_COMPILATION_CACHE": "0",
    # Without these, libtpu asks a cloud's metadata server about its host.
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


class Refused(RunError):
    """JAX or XLA does not compile a program for the target."""


class Compiler:
    """A context in which one child serves many programs. If XLA crashes it, the next program gets another."""

    def __init__(self, name: str) -> None:
        self.name, self.target = name, find_target(name)
        self._advice = f"install it with `pip install '.[{self.target.extra}]'` in a clone"
        if importlib.util.find_spec(self.target.module) is None:
            raise UnsupportedError(f"compiling for {name} needs JAX's support for it; {self._advice}")
        self._resources = contextlib.ExitStack()
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child = None
        self._resources.close()

    def compile(
        self, function: Callable[..., Any], arguments: Any, axes: Mapping[str, int] = {}, donated: Any = False
    ) -> dict[str, Any]:
        """Gives XLA's figures for `function(*arguments)`, on a mesh of these axes.

        The arguments are trees of `jax.ShapeDtypeStruct`s, and `donated` is a prefix of them with flags.
        """
        leaves, structure = jax.tree.flatten(arguments)
        dtypes = [each.dtype for each in leaves]

        @jax.jit
        def flat(_: Array, *arrays: Array) -> list[Array]:
            """Without any argument, a program would go to the CPU."""
            own = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
            results = jax.tree.leaves(function(*jax.tree.unflatten(structure, own)))
            return [each.astype(_serialisable(each.dtype)) for each in results]

        leaves = [jax.ShapeDtypeStruct((), bool), *(each.update(dtype=_serialisable(each.dtype)) for each in leaves)]
        try:
            serialized = bytes(jax.export.export(flat, platforms=[self.target.platform])(*leaves).serialize())
        except (NotImplementedError, ValueError) as error:
            raise Refused(shortened(str(error))) from None
        specs = [() if each.sharding is None else tuple(each.sharding.spec) for each in leaves]
        flags = jax.tree.leaves(jax.tree.broadcast(donated, arguments))
        positions = [position for position, flag in enumerate(flags, 1) if flag]
        return self._ask(self.target.topology(math.prod(axes.values())), serialized, dict(axes), specs, positions)

    def _ask(self, *request: Any) -> dict[str, Any]:
        child = self._child = self._child or self._start()
        assert child.stdin is not None and child.stdout is not None
        try:
            pickle.dump(request, child.stdin)
            child.stdin.flush()
            stage, reply = pickle.load(child.stdout)
        except (EOFError, BrokenPipeError):
            self._child, status = None, child.wait()
            self._log.seek(0)
            raise Refused(
                f"the compiler ended with the status {status}: {_fatal_line(self._log.readlines())}"
            ) from None
        if stage == "start":
            raise UnsupportedError(f"JAX has no compiler for {self.name} ({shortened(reply['error'])}); {self._advice}")
        if stage == "compile":
            raise Refused(shortened(reply["error"]))
        return dict(reply)

    def _start(self) -> "subprocess.Popen[bytes]":
        self._log = self._resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command, pipe = [sys.executable, "-m", "lower.targets.child"], subprocess.PIPE
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, env=environment)
        self._resources.enter_context(child)
        self._resources.callback(child.kill)
        return child


def _serialisable(dtype: Any) -> Any:
    """JAX writes no program that takes or gives integers of 2 bits."""
    return {"int2": jnp.int4, "uint2": jnp.uint4}.get(dtype.name, dtype)


def _fatal_line(lines: Sequence[str]) -> str:
    """XLA's log starts such a line with an F, and a stack follows it."""
    return shortened(next((line for line in lines if line.startswith("F")), "".join(lines[-1:])).strip())
