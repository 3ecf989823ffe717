"""A typed assembler, kernel language and simulator for Hexagon HVX."""
