"""Runs benchmarks and prints their results as Markdown."""

import argparse
import importlib
import inspect
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import report

MODULES = [
    "kernels",
    "calls",
    "message_passing",
    "onnx_models",
    "converted",
    "networks",
    "operators",
    "buckets",
    "training",
    "torch_models",
    "sciml",
    "custom_ops",
    "rewriting",
    "compile_time",
    "scaling",
    "files",
]
ON_REQUEST = ["targets"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"any of {', '.join(MODULES)} (default: all)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose name contains this")
    parser.add_argument("--seconds", type=float, default=2.0, help="time to spend sampling each row")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    parser.add_argument("--update", type=Path, metavar="PAGE", help="put the main rows and the misses into this page")
    options = parser.parse_args()
    if unknown := [name for name in options.modules if name not in [*MODULES, *ON_REQUEST]]:
        parser.error(f"no benchmark module named {', '.join(unknown)}")
    if options.update and options.only:
        parser.error("--update replaces whole tables, so it does not go with --only")
    if len(options.modules) == 1:
        return _run(options.modules[0], options)

    # Each module gets a process, so that none inherits the memory or the threads of another's peers.
    flags = [f"--only={options.only}", f"--seconds={options.seconds}"]
    if options.strict:
        flags.append("--strict")
    if options.update:
        flags.append(f"--update={options.update}")
    failed = False
    for name in options.modules or MODULES:
        if subprocess.call([sys.executable, "-m", "benchmarks", name, *flags]):
            failed = True
    return int(failed)


def _run(name: str, options: argparse.Namespace) -> int:
    from benchmarks import harness, selection

    module, lines = importlib.import_module(f"benchmarks.{name}"), []
    for row in module.rows():
        if options.only in row.name:
            lines += (measured := harness.measure(row, seconds=options.seconds))
            print(*(" | ".join(line.cells) for line in measured), sep="\n", file=sys.stderr)
    if not lines:
        return 0
    for figure in module.summary(lines) if hasattr(module, "summary") and not options.only else ():
        lines += [replace(line, is_headline=True) for line in harness.measure(figure)]
    libraries = {member.__name__.partition(".")[0] for _, member in inspect.getmembers(module, inspect.ismodule)}
    environment = harness.environment({"jax", "numpy", *libraries} - {"ir", "lower"})
    print(f"## {name}\n\n{harness.tables(lines)}\n\n{environment}\n", flush=True)
    if options.update:
        for row_name in selection.absent(name, lines):
            print(f"{name}: the page lacks {row_name!r}, which benchmarks/selection.py asks for", file=sys.stderr)
        report.update(options.update, name, f"{selection.excerpt(name, lines)}\n\n{environment}")
        report.draw(options.update)
    return int(options.strict and any(line.missed for line in lines))


if __name__ == "__main__":
    sys.exit(main())
