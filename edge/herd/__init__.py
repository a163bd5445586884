"""Detections to facts about the herd. Pure: reads no clock, file or socket."""
