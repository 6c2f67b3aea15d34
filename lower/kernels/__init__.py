"""The tuned algorithms that rules call: plain JAX functions which know nothing of graphs."""
