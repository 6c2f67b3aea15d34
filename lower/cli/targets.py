"""`lower check --target`."""

import os
from collections.abc import Sequence

from absl import flags

from ir.errors import RunError, printable
from lower.cli import compiling, console, models, sizes
from lower.cli.command import UsageError, model_source
from lower.targets.devices import TARGETS


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_enum("target", None, list(TARGETS), "Compile for this device.", flag_values=flag_values)
    flags.DEFINE_bool("gradient", False, "With --target, compile the gradient too.", flag_values=flag_values)
    flags.DEFINE_enum("dtype", None, ["bf16", "f16"], "With --target, multiply in this type.", flag_values=flag_values)
    flags.DEFINE_integer(
        "devices", 1, "With --target, how many share the work.", lower_bound=1, flag_values=flag_values
    )
    about = "With --devices, divide the inputs along this axis, a number or a dimension's name."
    flags.DEFINE_string("shard", "0", about, flag_values=flag_values)


def refuse_flags(options: flags.FlagValues) -> None:
    if given := [name for name in ("gradient", "dtype", "devices", "shard") if options[name].present]:
        raise UsageError(f"--{given[0]} needs --target")


def check(arguments: Sequence[str], options: flags.FlagValues) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # JAX would else load libtpu here, which then looks for a metadata server.
    from lower.calls.compiler import Compiled
    from lower.calls.options import Options
    from lower.targets.checking import check_target

    model = models.open_model(model_source(arguments), options)
    types = sizes.closed(sizes.input_types(model, options.shape))
    mesh = shardings = None
    if options.devices > 1:
        mesh = {"data": options.devices}
        shardings = compiling.shardings_along(options.shard, [node.type for node in model.outline.inputs])
    function = Compiled(model, Options.checked(dtype=options.dtype))
    report = check_target(function, options.target, types, gradient=options.gradient, mesh=mesh, shardings=shardings)
    console.emit("".join(f"{printable(line)}\n" for line in str(report).split("\n")))
    if not report.fits:
        raise RunError(f"it does not fit into the memory of {options.target}; try smaller inputs, or more --devices")
