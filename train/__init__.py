"""Datasets, networks, losses, training and evaluation."""
