"""The intermediate form, and the writers that build and copy it."""
