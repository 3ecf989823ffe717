"""The direct tier: scalar packets straight to x86-64, in a tenth of the time that LLVM takes.

`recipes` runs an instruction's meaning on `terms`, which gives its `effects`. `statements` and `selection`
choose host instructions for those, `packets` joins them, and `layout` links the packets in an `arena`.
"""
