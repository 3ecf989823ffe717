"""The direct tier: scalar packets straight to x86-64, in a tenth of the time that LLVM takes.

`effects` runs an instruction's meaning on `terms`, `selection` chooses host instructions for the result,
`packets` joins them, and `layout` arranges and links packets in the executable memory of `arena`.
"""
