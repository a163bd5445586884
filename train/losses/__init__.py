"""Target assignment and loss for each kind of head."""
