"""What must outlast a restart: totals, what the flags have learnt, the outbox, and a year of history."""
