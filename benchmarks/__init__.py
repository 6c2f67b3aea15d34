"""Benchmarks. Run `python -m benchmarks [module ...]`; `harness` says how to add one."""
