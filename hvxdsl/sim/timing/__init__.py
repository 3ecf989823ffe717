"""The cycle model, and the checks that depend on when things happen.

Generated code keeps the core's clock (`pipeline`), and logs each access with its time. After every slice of a
thread's packets, `replay` walks that log through the memory system and the checks, and delays the thread.
"""
