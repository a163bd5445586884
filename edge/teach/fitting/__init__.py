"""Trains the neck and head of `expert` further, on the tokens of its frozen backbone."""
