"""Rewriting graphs by patterns, with records that replay. `docs/rewriting.md` is the manual."""
