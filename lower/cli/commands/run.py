"""Run a graph and print its result as a CipherCore TypedValue.

MODEL is a graph in the text form, a CipherCore context, an ONNX model, NN YAML or an artifact.
Each of INPUTS is one of:

  FILE        a JSON list with a value per input, a JSON object or an .npz archive with values
              by name, or for the next input an .npy array or a CSV or Parquet table
  NAME=FILE   the whole file as the value of that input

NN YAML takes its arrays from --parameters, and also reads PEtab's HDF5 input files.
A JSON value is a TypedValue, or plain numbers, lists and objects. `-` is standard input.
A plain T is split into random shares where the graph takes (T,T,T).
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import flags

import ir
import lower
from ir.execution.nans import evaluate_without_nans
from ir.values import shares
from ir.values.host import from_host, to_host
from lower.cli import compiling, models, sizes
from lower.cli.command import STANDARD_INPUT, Command, UsageError
from lower.cli.outputs import result_writer


def define_engine_flag(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_enum(
        "engine",
        "xla",
        ["xla", "reference"],
        "Compile with XLA, or interpret with NumPy.",
        flag_values=flag_values,
    )


def _define_flags(flag_values: flags.FlagValues) -> None:
    define_engine_flag(flag_values)
    models.define_flags(flag_values, has_inputs=True, has_shapes=False)
    compiling.define_flags(flag_values)
    compiling.define_buckets_flag(flag_values)
    flags.DEFINE_bool("cache", True, "Keep compiled programs on disk; --nocache does not.", flag_values=flag_values)
    flags.DEFINE_string(
        "output",
        None,
        "Write the result to this .json, .npy, .npz, .csv or .parquet file.",
        short_name="o",
        flag_values=flag_values,
    )
    flags.DEFINE_integer(
        "seed",
        None,
        "Seed the random ops and the shares. Without it, each run draws afresh.",
        lower_bound=-(2**63),
        upper_bound=2**64 - 1,
        flag_values=flag_values,
    )
    flags.DEFINE_bool("reveal-output", False, "Add up a result of three shares, (T,T,T).", flag_values=flag_values)
    flags.DEFINE_bool(
        "check-overflow", False, "Fail at the first node whose integer arithmetic wraps.", flag_values=flag_values
    )
    about = "Run on the reference engine, and fail at the first node that makes a NaN."
    flags.DEFINE_bool("trace-nan", False, about, flag_values=flag_values)


def _run(arguments: Sequence[str], options: flags.FlagValues) -> None:
    if sum(argument.rpartition("=")[2] == STANDARD_INPUT for argument in arguments) > 1:
        raise UsageError("standard input can be read only once, but `-` is given more often")
    job = models.load_job(arguments, options)
    concrete, inputs = job.graph, job.inputs
    if options.buckets and (
        options.engine == "reference" or options["trace-nan"].value or options["check-overflow"].value
    ):
        raise UsageError("--buckets saves compilations, and goes with no flag that looks at the graph's own nodes")
    if options["check-overflow"].value:
        concrete = ir.with_overflow_checks(concrete)
        job = job._replace(graph=concrete, buckets=None)
    write = _writer(concrete.get_output_node().type, options)
    is_tracing = options["trace-nan"].value
    if is_tracing and options["engine"].present and options.engine == "xla":
        raise UsageError("--trace-nan runs on the reference engine; `lower compare MODEL` tests XLA against that")
    if options.engine == "reference" or is_tracing:
        if options.device not in (None, "cpu") or options.shard is not None:
            raise UsageError("the reference engine runs on one CPU, so it takes neither --device nor --shard")
        write((evaluate_without_nans if is_tracing else ir.evaluate)(concrete, inputs, key=options.seed))
    else:
        write(_run_xla(job, options))


def _writer(of: ir.Type, options: flags.FlagValues) -> Callable[[Any], None]:
    if not options["reveal-output"].value:
        return result_writer(options.output, of)
    plain = shares.revealed_type(of)
    write = result_writer(options.output, plain)
    return lambda result: write(to_host(shares.reveal(from_host(result, of)), plain))


def _run_xla(job: models.Job, options: flags.FlagValues) -> Any:
    with interruptible():
        import jax

        from lower.calls.compiler import Function
        from lower.calls.options import Options

        settings = {"cache": options.cache, **compiling.compile_options(job.declared, options)}
        if (buckets := sizes.read_buckets(options.buckets, job.declared) or job.buckets) is None:
            return jax.device_get(lower.compile(job.graph, **settings)(*job.inputs, key=options.seed))
        return jax.device_get(
            Function(job.model, Options.checked(buckets=buckets, **settings))(*job.given, key=options.seed)
        )


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Lets Ctrl-C end the process at once: Python's handler would wait until XLA has compiled or run."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


COMMAND = Command("run", "MODEL [INPUTS...]", __doc__ or "run", _run, _define_flags)
