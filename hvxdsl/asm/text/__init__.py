"""Reading assembly text."""
