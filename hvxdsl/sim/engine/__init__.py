"""Runs packets as host code, in two tiers.

Cold code is a chain of steps, each a call of a handler that was compiled once for its instruction form.
Hot code is compiled again as whole regions. Both tiers come from the same meanings and the same plan of
each packet, and both follow one graph whose edges carry the modelled cycles.
"""
