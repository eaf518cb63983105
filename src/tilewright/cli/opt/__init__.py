"""The `tilewright-opt` command, which takes the flags of `mlir-opt`."""

from tilewright.cli.opt.command import main

__all__ = ["main"]
