"""Health flags. `flag.py` is the mechanism that they share; each measure is a file of its own."""
