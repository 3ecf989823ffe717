"""The rules of a packet, and its words in both directions."""
