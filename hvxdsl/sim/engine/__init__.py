"""Runs packets as host code, in two tiers.

Cold code is a chain of steps, each a call of a handler that was made once for its instruction form. Hot code
is compiled as whole regions. Both come from the same meanings and the same plan of each packet, and follow
one graph whose edges carry the modelled cycles.
"""
