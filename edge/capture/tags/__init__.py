"""Ear-tag reads, from a panel reader or from a file."""
