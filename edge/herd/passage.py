"""The logic behind a camera that sees a walkway from the side."""

from edge.herd.fixed import FixedWatch


class PassageWatch(FixedWatch):
    pass
