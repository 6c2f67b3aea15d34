"""The subcommands. To add one, write a module with a `COMMAND` and list it here. Import JAX only when it runs."""

from lower.cli.commands import bench, check, compare, export, ops, optimize, run, show

COMMANDS = {module.COMMAND.name: module.COMMAND for module in (run, show, check, optimize, export, compare, bench, ops)}
