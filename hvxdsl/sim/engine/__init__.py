"""Runs packets as host code, in three tiers.

Cold code is a chain of steps, each a call of a handler that was made once for its instruction form. Warm
scalar code is translated directly to x86-64. Hot code is compiled by LLVM as whole regions. All come from the
same meanings and the same plan of each packet, and follow one graph whose edges carry the modelled cycles.
"""
