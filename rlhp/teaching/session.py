"""The session of a run that trains an agent: its rounds, its schedule, and a step budget that can grow."""

import logging
from dataclasses import dataclass

from rlhp.config.schema import Config
from rlhp.runs import settings
from rlhp.runs.session import Session
from rlhp.storage import environment
from rlhp.storage.basis import store_growth
from rlhp.storage.database import get_meta, set_meta
from rlhp.teaching import plan
from rlhp.teaching.reading import require_readable_in
from rlhp.teaching.schedule import Schedule

log = logging.getLogger(__name__)


@dataclass
class TrainingSession(Session):
    asking: bool = False  # whether anyone is there to give labels
    rounds: int = 0

    @property
    def films_live(self) -> bool:
        return self.renderer is not None and self.renderer.live

    @property
    def names(self) -> list[str]:
        """Of the observation's numbers."""
        return environment.names(self.db, self.config)

    def require_usable(self, edited: Config) -> None:
        if edited != self.config:
            require_readable_in(self.db, edited)

    def outstanding(self) -> plan.Outstanding:
        return plan.outstanding(self.db, self.config, asking=self.asking)

    def make_room(self) -> plan.Outstanding:
        """What is left to do, once the step budget has grown to suit whatever is new."""
        if before := plan.before_needless_growth(self.db, self.config, asking=self.asking):
            store_growth(self.db, before)
            self._set_steps(before.steps)
            log.warning("The change has been undone, so the step budget is %s again.", f"{before.steps:,}")
        if not (work := self.outstanding()).more_steps:
            return work
        grown = plan.note_growth(self.db, self.config, work)
        log.warning(
            "The step budget grows from %s to %s, so that the agent can learn from what is new: %s.",
            *(f"{self.config.steps:,}", f"{grown.steps:,}", work.changes),
        )
        self._set_steps(grown.steps)
        return work

    def _set_steps(self, steps: int) -> None:
        settings.edit(self.folder, self.db, {"steps": steps})
        self.config = self.config.model_copy(update={"steps": steps})

    def schedule(self, rollout_steps: int) -> Schedule:
        config = self.config
        budgets = [config.labels, config.steps]
        stored = get_meta(self.db, "schedule")
        if stored is None or stored["budgets"] != budgets:
            stored = {"budgets": budgets, "from": [self.labels, self.steps]}
            set_meta(self.db, "schedule", stored)
        from_labels, from_steps = stored["from"]
        return Schedule(
            config.labels,
            config.steps,
            config.queries.rounds,
            rollout_steps,
            from_labels,
            from_steps,
            config.queries.front_load,
        )
