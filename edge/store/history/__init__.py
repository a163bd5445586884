"""A year of counts, passages, alerts and faults, in a file of its own."""
