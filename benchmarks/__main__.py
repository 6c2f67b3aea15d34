"""Runs benchmarks and prints their results as Markdown."""

import argparse
import importlib
import inspect
import pkgutil
import sys
from types import ModuleType

import benchmarks
from benchmarks import harness


def main() -> int:
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", help="the benchmarks to run (default: all)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose name contains this")
    parser.add_argument("--seconds", type=float, default=2.0, help="time to spend sampling each row")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    options = parser.parse_args()

    imported = (importlib.import_module(f"benchmarks.{name}") for name in options.modules or names if name in names)
    modules = {module.__name__.rpartition(".")[2]: module for module in imported if hasattr(module, "rows")}
    if unknown := [name for name in options.modules if name not in modules]:
        parser.error(f"no benchmark module named {', '.join(unknown)}")

    lines = [line for name, module in modules.items() for line in _run(name, module, options)]
    libraries = {name for module in modules.values() for name in _libraries(module)}
    print(harness.environment({"jax", "jaxlib", "numpy", *libraries}))
    missed = sum(line.missed for line in lines)
    print(f"\nFirst calls include compilation, and are given as ours / the peer's. Targets missed: {missed}.")
    return int(options.strict and missed > 0)


def _run(name: str, module: ModuleType, options: argparse.Namespace) -> list[harness.Line]:
    lines = []
    for row in module.rows():
        if options.only in row.name:
            print(f"{name}: {row.name}", file=sys.stderr)
            lines += harness.measure(row, seconds=options.seconds)
    if lines:
        print(f"## {name}\n\n{harness.tables(lines)}\n", flush=True)
    return lines


def _libraries(module: ModuleType) -> set[str]:
    """The top-level modules that a benchmark imports."""
    return {member.__name__.partition(".")[0] for _, member in inspect.getmembers(module, inspect.ismodule)}


if __name__ == "__main__":
    sys.exit(main())
