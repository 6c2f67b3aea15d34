"""Spreading a graph's inputs and parameters over a mesh of devices. JAX's partitioner does the rest."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.errors import InputError, UnsupportedError, brief, suggest
from ir.values import Value


class Sharding:
    """A mesh, and how some inputs and parameters lie on it. All others are replicated."""

    def __init__(self, mesh: Any, shardings: Any) -> None:
        if not isinstance(shardings, Mapping):
            raise InputError(f"shardings: expected a dict of PartitionSpecs by name, got {brief(shardings)}")
        meshes = {each.mesh for each in shardings.values() if isinstance(each, NamedSharding)}
        mesh = next(iter(meshes), None) if mesh is None else mesh
        if not isinstance(mesh, Mesh | AbstractMesh) or meshes - {mesh}:
            raise InputError(f"mesh: expected one jax.sharding.Mesh for all shardings, got {brief(mesh)}")
        # With explicit axes, each rule would have to state how its result is sharded.
        kinds = (AxisType.Auto,) * len(mesh.axis_names)
        self.mesh: Any = (
            Mesh(mesh.devices, mesh.axis_names, kinds)
            if isinstance(mesh, Mesh)
            else AbstractMesh(mesh.axis_sizes, mesh.axis_names, kinds)
        )
        self.specs = {name: _as_spec(given, name) for name, given in shardings.items()}
        self.replicated = NamedSharding(self.mesh, PartitionSpec())

    def __reduce__(self) -> tuple[Any, ...]:
        addresses = list(map(address_of, self.mesh.devices.flat))
        return _unpickled, (addresses, self.mesh.devices.shape, self.mesh.axis_names, self.specs)

    def check(self, graph: Graph) -> None:
        if Effect.ORDERED in graph.effects and self.mesh.size > 1:
            node = next(node for node in graph.get_nodes() if Effect.ORDERED in node.effects)
            raise UnsupportedError(f"{node.describe()} prints or has state, which has no order on several devices")
        known = [node.name for node in (*graph.inputs, *graph.parameter_nodes) if node.name is not None]
        if unknown := self.specs.keys() - {*known, *range(len(graph.inputs))}:
            name = unknown.pop()
            raise InputError(f"shardings: there is no input or parameter {brief(name)}{suggest(name, known)}")

    def of(self, array: Array, spec: PartitionSpec, where: str) -> NamedSharding:
        if len(spec) > len(array.shape):
            raise InputError(f"{where}: {spec} has more axes than the shape {list(array.shape)}")
        for size, entry in zip(array.shape, spec, strict=False):
            if size % (parts := self.parts(entry, where)):
                raise InputError(f"{where}: a size of {size} does not divide among {parts} devices; pad it")
        return NamedSharding(self.mesh, spec)

    def parts(self, entry: Any, where: str) -> int:
        """Among how many devices one entry of a spec divides its axis."""
        axes = () if entry is None else (entry,) if isinstance(entry, str) else entry
        if unknown := set(axes) - set(self.mesh.shape):
            axis = unknown.pop()
            raise InputError(f"{where}: the mesh has no axis {axis!r}{suggest(axis, self.mesh.shape)}")
        return math.prod(self.mesh.shape[axis] for axis in axes)

    def spec(self, name: str | None, position: int | None = None) -> PartitionSpec | None:
        """What is stated for a parameter, or for an input by its name or its position."""
        return self.specs.get(name, self.specs.get(position))

    def of_named(self, name: str | None, value: Any, position: int | None = None) -> Any:
        """The sharding of each array of an input or a parameter."""
        spec = self.spec(name, position) or PartitionSpec()
        where = f"the sharding of {f'input {position}' if name is None else repr(name)}"
        return jax.tree.map(lambda array: self.of(array, spec, where), value)

    def constrained(self, name: str | None, value: Value, position: int | None = None) -> Value:
        """Makes a stated sharding hold under a caller's transform too."""
        if self.spec(name, position) is None:
            return value
        return lax.with_sharding_constraint(value, self.of_named(name, value, position))

    def leading_axes(self, node: Node, root: Graph) -> Any:
        """The mesh axes that are stated to divide a node's first axis, or None."""
        if node.op == "WithSharding":
            return next(iter(node.attrs["axes"]), None)
        if node.graph is not root or node.op not in ("Input", "Parameter"):
            return None
        return next(iter(self.spec(node.name, root.inputs.index(node) if node.op == "Input" else None) or ()), None)


def address_of(device: Any) -> tuple[str, int]:
    """What stands for a device in a pickle."""
    return device.platform, device.id


def device_at(address: tuple[str, int]) -> Any:
    platform, number = address
    with contextlib.suppress(RuntimeError, StopIteration):
        return next(device for device in jax.devices(platform) if device.id == number)
    raise UnsupportedError(f"the function was compiled for {platform} {number}, which is not here; compile it again")


def _unpickled(addresses: Any, shape: tuple[int, ...], names: Any, specs: Any) -> Sharding:
    return Sharding(Mesh(np.reshape(list(map(device_at, addresses)), shape), names), specs)


def _as_spec(given: Any, name: Any) -> PartitionSpec:
    if isinstance(given, NamedSharding | PartitionSpec):
        return given.spec if isinstance(given, NamedSharding) else given
    if isinstance(given, str | tuple | list):
        return PartitionSpec(given) if isinstance(given, str) else PartitionSpec(*given)
    raise InputError(f"shardings[{brief(name)}]: expected a PartitionSpec or a mesh axis, got {brief(given)}")
