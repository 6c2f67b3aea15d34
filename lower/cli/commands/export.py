"""Write a graph as one file that runs wherever JAX is installed.

MODEL is any file that `run` reads. Named dimensions stay symbolic, unless --signature lists
the sizes to serve, or --buckets those to pad all smaller ones to. Both get the tuned kernels.

  lower export model.onnx -o model.lowered
  lower export model.onnx -o model.lowered --signature batch=1,length=128 --signature batch=8,length=128
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

import lower
from ir.core.graph import Graph
from ir.formats.models import Model
from ir.passes.precision import HALF_TYPES
from lower.cli import compiling, console, models, sizes
from lower.cli.command import STANDARD_INPUT, Command, UsageError, model_source
from lower.cli.commands import run

_SUFFIX = ".lowered"


def _define_flags(flag_values: flags.FlagValues) -> None:
    where: dict[str, Any] = {"flag_values": flag_values}
    models.define_flags(flag_values)
    flags.DEFINE_string("output", None, f"The file to write; by default MODEL with {_SUFFIX}.", short_name="o", **where)
    flags.DEFINE_list("platforms", "cpu,cuda,tpu", "Any of cpu, cuda, rocm and tpu; by default all but rocm.", **where)
    flags.DEFINE_multi_string("signature", None, "Sizes to serve, such as batch=8,length=128. Repeat it.", **where)
    compiling.define_buckets_flag(flag_values, "The sizes to pad a dimension to, such as length=32,128. Repeat it.")
    flags.DEFINE_multi_string("constraint", None, "A bound on a symbolic size, such as 'length >= 3'.", **where)
    flags.DEFINE_bool("gradient", False, "Also store the backward pass.", **where)
    flags.DEFINE_enum("dtype", None, list(HALF_TYPES), "Run products in half precision.", **where)
    flags.DEFINE_enum("precision", "highest", ["highest", "high", "default"], "Of float products.", **where)
    flags.DEFINE_bool("x32", False, "Narrow 64-bit types to 32 bits.", **where)


def _export(arguments: Sequence[str], options: flags.FlagValues) -> None:
    source = model_source(arguments)
    path = _output_path(arguments[0], options.output)
    model = models.open_model(source, options)
    types = sizes.input_types(model, options.shape)
    signatures = [sizes.with_sizes("signature", [text], types) for text in options.signature or ()]
    if model.is_translated:
        signatures = list(map(sizes.closed, signatures))
        exported: Model | Graph = model if signatures else model.graph_for(types)
    else:
        exported = model if signatures and not model.is_general else models.graph_at(model, types)
    names = "platforms", "gradient", "dtype", "precision", "x32"
    settings: dict[str, Any] = {name: options[name].value for name in names}
    settings["buckets"] = sizes.read_buckets(options.buckets, types)
    with run.interruptible():
        lower.export(exported, path, signatures=signatures or None, constraints=options.constraint or (), **settings)
    console.report(f"wrote {path} for {', '.join(options.platforms)}")


def _output_path(model: str, output: str | None) -> str:
    if output == STANDARD_INPUT:
        raise UsageError("an artifact is binary, so --output takes the name of a file")
    if output is None and (model == STANDARD_INPUT or Path(model).suffix == _SUFFIX):
        raise UsageError("name the file to write with --output")
    return str(Path(model).with_suffix(_SUFFIX)) if output is None else output


COMMAND = Command("export", "MODEL", __doc__ or "export", _export, _define_flags)
