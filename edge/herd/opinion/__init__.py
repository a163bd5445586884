"""A second opinion: a slower, better model checks a fixed camera's own model now and then."""
