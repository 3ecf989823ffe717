"""Recovers the instruction table from LLVM 22: `python -m tools.recover [--check]`."""
