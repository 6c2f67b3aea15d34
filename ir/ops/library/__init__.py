"""CipherCore's library of custom operations, under its names, as composites that compute on machine words."""

from ir.ops.library import fixed_point, piecewise, words  # noqa: F401  Importing a family registers its ops.
