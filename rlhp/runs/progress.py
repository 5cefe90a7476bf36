"""Where a run stands, for whoever is watching. rlhp/wording turns it into sentences."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from rlhp.activities import STATES, Activity, State


class WayOn(NamedTuple):
    """What the owner can do about a run that is not running."""

    how: Literal["command", "python", "add an environment", "import", "studio"]
    arguments: tuple[str, ...] = ()  # of an rlhp command


class Verdict(NamedTuple):
    """Of a comparison. Labelers are never shown it."""

    winner: str | None
    answers: int


@dataclass(frozen=True)
class Progress:
    activity: Activity
    number: int  # of the round, or of the labels that it waits for
    detail: str  # an error's message, or what the agent has not learned from
    task: str
    labels: int
    label_budget: int
    steps: int = 0
    step_budget: int = 0
    unit: Literal["steps", "episodes read"] | None = None  # of those two, if the run counts anything beside labels
    way_on: WayOn | None = None
    stays_up: bool = False  # it has finished, and its page is served until Ctrl-C
    verdict: Verdict | None = None

    @property
    def state(self) -> State:
        return STATES[self.activity]

    @property
    def resumes_in_studio(self) -> bool:
        return self.way_on is not None and self.way_on.how == "studio"

    def stopped(self, way_on: WayOn, activity: Activity = "not running", detail: str = "") -> "Progress":
        """A failure stays one."""
        if self.activity == "failed":
            return replace(self, way_on=way_on)
        return replace(self, activity=activity, detail=detail, way_on=way_on)
