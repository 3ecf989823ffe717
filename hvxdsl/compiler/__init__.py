"""From a recorded kernel to packets. Private: `driver` lists the passes in order."""
