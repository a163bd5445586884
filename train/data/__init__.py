"""Labelled pictures: reading, checking, splitting and augmenting. Needs no torch."""
