"""Custom ops whose meaning is a JAX or a NumPy function."""
