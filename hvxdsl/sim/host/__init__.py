"""Makes code for this computer, and runs it."""
