"""Sections, symbols, layout and relocations: an object under construction."""
