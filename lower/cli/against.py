"""`lower compare --against=onnxruntime`."""

from collections.abc import Sequence

from absl import flags

from ir.errors import RunError, count, printable
from ir.formats import onnx
from lower.cli import console, models, sizes
from lower.cli.command import UsageError, model_source
from lower.cli.commands.run import interruptible
from lower.cli.inputs import read_input_files
from lower.diagnostics import trials

_TRIALS = 3


def compare(arguments: Sequence[str], options: flags.FlagValues) -> None:
    for name in ["dtype", "bits", "engine", "reveal-output", *(["trials", "size", "shape"] if arguments[1:] else [])]:
        if options[name].present:
            raise UsageError(f"--{name} does not go with --against{' and input files' if arguments[1:] else ''}")
    if not onnx.recognises(source := model_source(arguments[:1])):
        raise UsageError(f"--against=onnxruntime takes an ONNX model, which {source.name} is not")
    model = models.open_model(source, options)
    with interruptible():
        from ir.formats.onnx.model import Model
        from lower.onnx.comparing import Comparison

        assert isinstance(model, Model)
        if arguments[1:]:
            cases, what = [read_input_files(model, arguments[1:], options.seed, None)[3]], "the given inputs"
        else:
            number = options.trials if options["trials"].present else _TRIALS
            types = [
                of.map(lambda dim: dim if isinstance(dim, int) else options.size, lambda scalar: scalar)
                for of in sizes.input_types(model, options.shape)
            ]
            cases, what = list(trials.ordinary_inputs(types, number, options.seed)), count(number, "random input")
        comparison = Comparison(model, options.tolerance if options["tolerance"].present else None)
        differences = (comparison.first_difference(dict(zip(model.body.inputs, each, strict=True))) for each in cases)
        first = next(filter(None, differences), None)
    if first is None:
        console.emit(f"lower and ONNX Runtime agree on {what}\n")
        return
    lines = [f"{first.node}: {first.value!r} differs", *(f"  {line}" for line in first.detail.splitlines())]
    console.emit("".join(f"{printable(line)}\n" for line in lines))
    raise RunError(f"lower and ONNX Runtime differ, first at {first.node}")
