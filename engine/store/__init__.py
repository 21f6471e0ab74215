"""What outlives a run: the journal, pins, learning and history."""
