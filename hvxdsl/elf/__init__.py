"""Writes, reads and lints ELF objects and libraries."""
