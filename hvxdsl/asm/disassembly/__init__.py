"""Writing assembly text."""
