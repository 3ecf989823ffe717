"""What may share a packet, and what must keep its order. Both schedulers use these rules."""
