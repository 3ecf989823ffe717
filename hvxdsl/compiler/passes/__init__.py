"""Rewrites of a whole procedure, from the recorded operations down to instructions."""
