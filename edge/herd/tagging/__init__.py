"""Decides which animal each ear-tag read belongs to."""
