"""The manual's table of operators. `python -m ir.formats.torch.reference` prints it."""

import importlib
from collections import defaultdict

from ir.formats.torch.table import FAMILIES


def table() -> str:
    """Lists those with a translator, by family and without their overloads."""
    importlib.import_module("ir.formats.torch.operators")
    names: dict[str, set[str]] = defaultdict(set)
    for name, family in FAMILIES.items():
        if not name.startswith(("python::", "lower::")):
            names[family].add(name.partition(".")[0])
    rows = [f"| {family} | {', '.join(f'`{name}`' for name in sorted(names[family]))} |" for family in sorted(names)]
    return "\n".join(["| Family | Operators |", "| --- | --- |", *rows])


if __name__ == "__main__":
    print(table())
