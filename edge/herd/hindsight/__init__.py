"""Counts at a gate when the whole recording is known, so that later frames can explain earlier ones."""
