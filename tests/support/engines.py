"""Running a graph on either engine."""

import pytest

import ir
import lower


def on_xla(graph):
    return lower.compile(graph)


def on_interpreter(graph):
    return lambda *inputs, key=None, **named: ir.evaluate(graph, named or inputs, key=key)


both_engines = pytest.mark.parametrize("engine", [on_xla, on_interpreter], ids=["xla", "interpreter"])
"""Gives a test `engine`, which turns a graph into a function of its inputs."""
