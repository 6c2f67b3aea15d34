"""A compiled function's parameters: their copies on the device, and the values that a call gives for them."""

import copy
import functools
import operator
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ir.core.graph import Graph
from ir.errors import InputError, brief, suggest
from ir.values import TypedValue, Value, map_arrays
from ir.values.host import is_traced, read_value, to_host
from lower.calls.options import Options
from lower.passes.weights import Recipe, Recipes
from lower.runtime import x64


class Parameters:
    """Nothing is copied to the device before it is needed, and all signatures share the copies."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._options = options
        self._nodes = {str(node.name): node for node in graph.parameter_nodes}
        stored = {name: node.attrs["value"].value for name, node in self._nodes.items()}
        self._signatures = {name: (x.shape, x.dtype) for name, x in stored.items() if isinstance(x, np.ndarray)}
        self._accepted: tuple[Any, ...] = [], None, None
        self._placed: dict[str, tuple[Value, Value]] = {}
        self.recipes: Recipes = weakref.WeakValueDictionary()
        self._derived: weakref.WeakKeyDictionary[Recipe, tuple[list[Value], Value]] = weakref.WeakKeyDictionary()
        """The value of each recipe that some program still uses, with the parameters that it came from."""
        self._last_derived: tuple[object, object, list[Value]] = None, None, []
        self._constants: weakref.WeakKeyDictionary[TypedValue, Value] = weakref.WeakKeyDictionary()

    @functools.cached_property
    def initial(self) -> dict[str, Value]:
        """The stored values of the trainable parameters, as users get them."""
        initial = {name: self._for_users(name) for name, node in self._nodes.items() if node.attrs["trainable"]}
        self._accepted = *jax.tree.flatten(initial), self._stored
        self._placed = {name: (value, value) for name, value in self._stored.items()}
        return initial

    @functools.cached_property
    def _stored(self) -> dict[str, Value]:
        return {name: self._place(name, node.attrs["value"].value) for name, node in self._nodes.items()}

    def constant(self, stored: TypedValue) -> Value:
        if stored not in self._constants:
            self._constants[stored] = self._place(None, stored.value)
        return self._constants[stored]

    def _place(self, name: str | None, value: Value) -> Value:
        sharding = self._options.sharding
        return x64.to_device(value, self._options.device if sharding is None else sharding.of_named(name, value))

    def _for_users(self, name: str) -> Value:
        value = self._stored[name] if x64.is_enabled() else map_arrays(x64.keep_whole, self._stored[name])
        return to_host(value, self._nodes[name].type)

    def current(self, given: Mapping[str, Any]) -> dict[str, Value]:
        """`read`, for a dict that seldom changes: its values are checked and copied to the device once.

        What this gave last may be given again, and then costs nothing.
        """
        accepted_leaves, accepted_structure, values = self._accepted
        if given is not values and (given or accepted_leaves or values is None):
            given = copy.copy(given)  # In one step, since another thread may update it meanwhile.
            leaves, structure = jax.tree.flatten(given)
            if values is None or structure != accepted_structure or any(map(operator.is_not, leaves, accepted_leaves)):
                values = self.read(given)
                if all(map(_is_fixed, leaves)):
                    values = {name: self._placed_once(name, value) for name, value in values.items()}
                    self._accepted = leaves, structure, values
        return values

    def _placed_once(self, name: str, value: Value) -> Value:
        """`device_put` gives a new object even for an array that is in place, and `derived` goes by identity."""
        given, placed = self._placed.get(name, (None, None))
        if value is not given:
            placed = self._place(name, value)
            self._placed[name] = value, placed
        return placed

    def is_on_device(self, values: dict[str, Value]) -> bool:
        """Whether these are the copies that `current` keeps."""
        return values is self._accepted[2]

    def derived(self, values: dict[str, Value], recipes: list[Recipe]) -> list[Value]:
        """Gives the recipes' values, for the copies that `current` keeps. Only a replaced parameter causes work."""
        last_values, last_recipes, results = self._last_derived
        if values is not last_values or recipes is not last_recipes:
            results = [self._value_of(recipe, values) for recipe in recipes]
            self._last_derived = values, recipes, results
        return results

    def _value_of(self, recipe: Recipe, values: dict[str, Value]) -> Value:
        sources, known = [values[name] for name in recipe.parameters], self._derived.get(recipe)
        if known is None or any(map(operator.is_not, sources, known[0])):
            known = self._derived[recipe] = sources, self._place(None, recipe.compute(values))
        return known[1]

    def read(self, given: Mapping[str, Any]) -> dict[str, Value]:
        """The values of all parameters, from those of the trainable ones and of any buffers."""
        if not isinstance(given, Mapping):
            raise InputError(f"expected a dict of parameters, like `f.parameters`, got {brief(given)}")
        values = dict(given)
        for name, value in values.items():
            is_array = type(value) is np.ndarray or isinstance(value, jax.Array)
            if not is_array or (value.shape, value.dtype) != self._signatures.get(name):
                if name not in self._nodes:
                    raise InputError(f"there is no parameter {name!r}{suggest(name, self._nodes)}")
                values[name], _ = read_value(value, self._nodes[name].type, f"parameter {name!r}", jnp)
        if len(values) == len(self._nodes):
            return values
        for name, node in self._nodes.items():
            if name not in values:
                if node.attrs["trainable"]:
                    raise InputError(f"parameter {name!r} is missing; start from `f.parameters`")
                values[name] = self._stored[name]
        return values


def _is_fixed(leaf: Any) -> bool:
    """Whether the same object is sure to hold the same elements at the next call."""
    if isinstance(leaf, np.ndarray):  # A view is no safer than what it looks at.
        return not leaf.flags.writeable and (leaf.base is None or _is_fixed(leaf.base))
    if isinstance(leaf, memoryview):
        return leaf.readonly and _is_fixed(leaf.obj)
    return isinstance(leaf, jax.Array | np.generic | int | float | bytes) and not is_traced(leaf)
