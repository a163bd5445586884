"""Scores walks against the camera's own herd."""

from edge.herd.flags.flag import FlagSettings


class LamenessSettings(FlagSettings):
    pass
