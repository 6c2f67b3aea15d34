"""One file that runs a graph wherever JAX is installed. `docs/deployment.md` describes it.

`archive` and `contents` read and write the file, without JAX. `exporting` fills it, and `loading` makes it a function.
"""
