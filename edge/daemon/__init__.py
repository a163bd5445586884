"""Wires the stages together: capture, detect, herd, report."""

from edge.daemon.service import run_daemon

__all__ = ["run_daemon"]
