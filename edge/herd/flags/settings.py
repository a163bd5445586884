"""A fixed camera's `flags` table."""

from pydantic import Field

from edge.herd.flags.alone import CalfAloneSettings, IsolatedSettings
from edge.herd.flags.bunching import BunchingSettings
from edge.herd.flags.immobile import ImmobileSettings
from edge.herd.flags.intake import LowDrinkingSettings, LowFeedingSettings
from edge.herd.flags.missing import MissingSettings
from edge.herd.flags.running import RunningSettings
from edge.validation import Section


class FixedFlagSettings(Section):
    immobile: ImmobileSettings = Field(ImmobileSettings(), description="An animal that stays in one place")
    isolated: IsolatedSettings = Field(IsolatedSettings(), description="An adult far from the herd")
    calf_alone: CalfAloneSettings = Field(
        CalfAloneSettings(), description="Needs a model that knows the young"
    )
    bunching: BunchingSettings = Field(BunchingSettings(), description="A herd much closer than usual")
    running: RunningSettings = Field(RunningSettings(), description="Many animals that run at once")
    low_feeding: LowFeedingSettings = Field(LowFeedingSettings(), description="Needs a `feed` zone")
    low_drinking: LowDrinkingSettings = Field(LowDrinkingSettings(), description="Needs a `water` zone")
    missing: MissingSettings = Field(MissingSettings(), description="Needs `expected`")
