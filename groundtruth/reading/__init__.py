"""Recognises the label formats in a folder, and outlines turned shapes."""
