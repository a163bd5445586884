"""`edge-herd tally`: counts the animals that pass a gate in a recording, and writes the proof."""
