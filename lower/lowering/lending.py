"""Lends JAX's derivatives to the interpreter. It is our entry point in "lower.ops", and imports JAX when used."""

from typing import Any

from ir.execution.walk import Walk
from ir.ops import transforms
from ir.values import Value


@transforms.pull_back.rule("numpy")
@transforms.push_forward.rule("numpy")
def _on_xla(walk: Walk, *operands: Value, **attrs: Any) -> Value:
    from lower.lowering.borrowed import run_on_xla

    return run_on_xla(walk, operands)
