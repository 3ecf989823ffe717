"""The directives, in groups. `reader.py` has those that decide which statements there are."""
