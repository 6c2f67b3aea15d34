"""Ops that users define: the spec grammar, attributes at a call, shape inference, and the ops themselves."""
