"""From values to registers: spilling, coalescing, scheduling within the limits, and allocation."""
