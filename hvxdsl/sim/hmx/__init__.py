"""The matrix unit, to the published model. See docs/hmx.md."""
