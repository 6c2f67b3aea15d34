"""PyTorch's symbolic sizes as formulas."""

import functools
import math
import operator
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import torch

from ir.core.node import Node
from ir.types.formulas import LooseName, maximum, minimum

_LARGEST_DENOMINATOR = 2**16
_FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": maximum,
    "Min": minimum,
    "Identity": lambda size: size,
}


class NoFormula(Exception):
    """The size is one that only the program can work out."""


def label_of(path: str) -> str:
    """Gives one spelling to an input's place among the arguments, such as `x_0` for `['x'][0]`."""
    return "_".join(re.findall(r"\w+", path))


class Sizes:
    def __init__(self) -> None:
        self.symbols: dict[Any, Any] = {}
        """By PyTorch's symbol, a size or a scalar node that holds one."""
        self.hints: dict[Any, int] = {}
        """The example's sizes, by name."""

    def name_inputs(self, shapes: Mapping[str, Any]) -> None:
        """A size gets the name of its `torch.export.Dim`, or else that of its first place, such as `x_0`."""
        places = {f"{label}_{axis}": size for label, shape in shapes.items() for axis, size in enumerate(shape)}
        sizes = {place: size.node for place, size in places.items() if isinstance(size, torch.SymInt)}
        chosen = {
            label_of(source.removeprefix("L").replace(".size()", "")): re.findall(r"[^\W\d]\w*", spelling)[0]
            for size in sizes.values()
            for source, spelling in size.shape_env.source_name_to_debug_name.items()
        }
        for place in sorted(sizes, key=lambda place: (place not in chosen, not sizes[place].expr.is_Symbol)):
            for symbol in sizes[place].expr.free_symbols:
                name = self.symbols.setdefault(symbol, LooseName(chosen.get(place, place)))
                if sizes[place].expr == symbol and sizes[place].hint is not None:
                    self.hints[name] = sizes[place].hint

    def learn(self, recorded: Any, found: Any) -> None:
        """Notes what a size that depends on data is here."""
        if isinstance(recorded, torch.SymInt) and found is not None and recorded.node.expr.is_Symbol:
            self.symbols.setdefault(recorded.node.expr, found)

    def of(self, size: Any) -> Any:
        """Raises `NoFormula` if there is none."""
        return self.of_expression(size.node.expr) if isinstance(size, torch.SymInt) else size

    def is_from_inputs(self, size: torch.SymInt) -> bool:
        return not any(str(symbol).startswith("u") for symbol in size.node.expr.free_symbols)

    def of_expression(self, expression: Any) -> Any:
        kind = type(expression).__name__
        if expression.is_Integer:
            return int(expression)
        if expression in self.symbols:
            if isinstance(self.symbols[expression], Node):
                self.symbols[expression] = self.symbols[expression].as_size()
            return self.symbols[expression]
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
            numerator, denominator = self._ratio(expression.args[0])
            if kind == "CeilToInt":
                return -(-numerator // denominator)
            if kind == "FloorToInt" or not _subtracts(expression):
                return numerator // denominator
        if kind not in _FUNCTIONS:
            raise NoFormula
        return _FUNCTIONS[kind](*map(self.of_expression, expression.args))

    def _ratio(self, expression: Any) -> tuple[Any, Any]:
        """Follows arithmetic in floats where that is exact, or rounds only once, as in `n * 0.5` and `n / 3`."""
        kind = type(expression).__name__
        if kind in ("IntTrueDiv", "FloatTrueDiv"):
            (a, b), (c, d) = map(self._exact, expression.args)
            return a * d, b * c
        return self._exact(expression)

    def _exact(self, expression: Any) -> tuple[Any, int]:
        if expression.is_Float and (ratio := Fraction(float(expression))).denominator <= _LARGEST_DENOMINATOR:
            return ratio.numerator, ratio.denominator
        if expression.is_Mul:
            return functools.reduce(lambda x, y: (x[0] * y[0], x[1] * y[1]), map(self._exact, expression.args))
        if expression.is_Add:
            return functools.reduce(
                lambda x, y: (x[0] * y[1] + y[0] * x[1], x[1] * y[1]), map(self._exact, expression.args)
            )
        return self.of_expression(expression.args[0] if type(expression).__name__ == "ToFloat" else expression), 1


def _subtracts(expression: Any) -> bool:
    return any(atom.is_negative for atom in expression.atoms())
