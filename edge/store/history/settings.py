"""The configuration's [history] table."""

from pydantic import Field

from edge.core.validation import Switchable


class HistorySettings(Switchable):
    size_mb: float = Field(
        default=400, ge=1, le=100_000, description="The most to keep; the oldest pictures go first"
    )
