"""The flags of the commands that compile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

import ir
from ir.errors import brief
from lower.cli.command import UsageError


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_enum("device", None, ["cpu", "gpu", "tpu"], "The platform to run on.", flag_values=flag_values)
    about = "Divide the inputs along this axis, a number or a dimension's name, among all devices."
    flags.DEFINE_string("shard", None, about, flag_values=flag_values)


def define_size_flag(flag_values: flags.FlagValues) -> None:
    about = "The size of a named dimension, such as batch=8. Without it, 1."
    flags.DEFINE_multi_string("size", [], about, flag_values=flag_values)


def define_buckets_flag(flag_values: flags.FlagValues, about: str = "") -> None:
    about = about or "auto, or the sizes to pad a dimension to, such as length=32,128."
    flags.DEFINE_multi_string("buckets", [], about, flag_values=flag_values)


def compile_options(declared: Sequence[ir.Type], options: flags.FlagValues) -> dict[str, Any]:
    """Gives options for `lower.compile`. The declared types of the inputs still have their named dimensions."""
    if options.shard is None:
        return {"device": options.device}
    import jax

    from lower.calls.options import find_device

    devices = jax.devices(options.device and find_device(options.device).platform)
    mesh = jax.sharding.Mesh(np.array(devices), ("data",))
    return {"mesh": mesh, "shardings": shardings_along(options.shard, declared)}


def shardings_along(wanted: str, declared: Sequence[ir.Type]) -> dict[int, Any]:
    """Divides the inputs that have the axis among the mesh's axis "data"."""
    shardings = {}
    for position, of in enumerate(declared):
        axes = {_axis(leaf, wanted) for leaf in of.leaves()}
        if len(axes) > 1:
            raise UsageError(f"--shard: the arrays of input {position}, {of}, differ in where that axis is")
        if (axis := next(iter(axes), None)) is not None:
            shardings[position] = (*[None] * axis, "data")
    if not shardings:
        raise UsageError(f"--shard: no input has the axis {brief(wanted)}")
    return shardings


def _axis(leaf: ir.ArrayType, wanted: str) -> int | None:
    if wanted.isdecimal() and len(wanted) < 9:
        return int(wanted) if int(wanted) < leaf.rank else None
    return leaf.shape.index(wanted) if wanted in leaf.shape else None
