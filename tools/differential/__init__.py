"""Makes instructions and packets, and asks llvm-mc and our assembler for their bytes."""
