"""Software pipelining of innermost loops. `loops` is the pass."""
