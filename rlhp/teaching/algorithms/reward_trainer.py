"""Keep a reward in step with a run's labels and marks. This is the one place where they meet."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from sqlite_utils import Database
from torch import Tensor

from rlhp.config.rules import USING_BALD
from rlhp.config.schema import Config
from rlhp.rewards.base import RewardNet
from rlhp.rewards.custom import StateMismatch
from rlhp.storage import clips, episodes, explanation, labels, marks, participants, queries
from rlhp.storage.basis import stored_basis
from rlhp.storage.labels import Preference
from rlhp.teaching.algorithms import highlights
from rlhp.teaching.algorithms.automatic import AutomaticPairs
from rlhp.teaching.algorithms.datasets import EncodedClips
from rlhp.teaching.algorithms.highlights import store_explanation
from rlhp.teaching.algorithms.weighed_fit import WeighedFit
from rlhp.types import Clip

ENOUGH_DECISIVE = 3
LABELS_PROBED = 128
log = logging.getLogger(__name__)


class RewardTrainer:
    def __init__(self, db: Database, net: RewardNet, config: Config) -> None:
        self._db, self.net, self._config = db, net, config
        self.labelled, self._stages = EncodedClips(db, net.encode), EncodedClips(db, net.encode)
        self._fit = WeighedFit(db, net, self.labelled)
        self._fitted: list[Preference] = []
        self._automatic: list[tuple[int, int]] | None = None
        self._unopposed: list[tuple[int, int]] = []  # those of them that it was fitted to
        self._judge: AutomaticPairs | None = None
        self._learned: list[int] = []  # the outcome of each label that the net has seen
        self.marked: list[int] = []  # the marks that it has seen
        self._checks: dict[str, tuple[int, int]] = {}  # a study's, which weigh its participants
        self._warned = False

    def resume(self, state: Mapping[str, Tensor]) -> None:
        basis = stored_basis(self._db, self._config)
        try:
            self.net.load_state_dict(state)
            self._learned, self.marked = (basis.labels, basis.marks) if basis else ([], [])
        except StateMismatch as error:
            log.warning("%s It is fitted afresh.", str(error).rstrip(".") + ".")
            self.net.forget()

    @property
    def fitted_on(self) -> list[Preference]:
        return self._fitted

    @property
    def basis(self) -> str:
        return explanation.basis_from(self._learned, self.marked, self._config)

    @property
    def is_empty(self) -> bool:
        return not (self._fitted or self._automatic or self.marked)

    @property
    def opposes_demonstrations(self) -> bool:
        return bool(self._automatic and not self._unopposed)

    def marks_have_changed(self) -> bool:
        return marks.training_ids(self._db) != self.marked

    @property
    def mostly_ties(self) -> bool:
        """And too few other labels to tell the agent where to go."""
        decisive = sum(one.p_left != 0.5 for one in self._fitted) + len(self._automatic or ()) + len(self.marked)
        return decisive < min(ENOUGH_DECISIVE, len(self._fitted) / 2)

    def has_endings(self) -> bool:
        return any(self._ends(one.left_clip) or self._ends(one.right_clip) for one in self._fitted)

    def prefers_endings(self) -> bool:
        """Whether a clip that ends its episode has mostly won against one that goes on."""
        ends = self._ends
        return sum((ends(one.left_clip) - ends(one.right_clip)) * (one.p_left - 0.5) for one in self._fitted) > 0

    def _ends(self, clip: int) -> int:
        return clips.outline(self._db, clip)[1]

    def step_rewards(self, given: Sequence[Preference]) -> Tensor:
        """Of one step from each clip of the newest of these labels."""
        compared = (clip for one in given[-LABELS_PROBED:] for clip in (one.left_clip, one.right_clip))
        return self.net.returns(list(map(self.labelled.one_step, compared)))

    def sample_returns(self, candidates: Sequence[Clip]) -> np.ndarray:
        returns = self.net.sample_returns(list(map(self.net.encode, candidates))).numpy()
        if len(returns) == 1 and self.net.fitted and self._config.queries.selector in USING_BALD and not self._warned:
            log.warning("The reward model has one member, and so no uncertainty to choose pairs by. They are random.")
            self._warned = True
        return returns

    def update(self) -> None:
        """Fit the labels and marks, if they have changed, after scoring the new labels with the reward as it was."""
        given, automatic = labels.training_set(self._db), episodes.automatic_pairs(self._db)
        marked, earlier = marks.training_set(self._db), self.marked
        self.marked = [mark.id for mark in marked]
        checks = participants.checks(self._db)
        if (given, automatic, self.marked, checks) == (self._fitted, self._automatic, earlier, self._checks):
            return
        self._fitted, self._automatic, self._checks = given, automatic, checks
        if self.is_empty:
            return
        unscored = labels.unscored(self._db)
        new = [one for one in given if one.query_id in unscored]
        forecasts = torch.full((len(new),), 0.5)
        if new and self.net.fitted:
            forecasts = self.net.predict_preferences(self.labelled.dataset(new))
            queries.store_predictions(self._db, "forecast", _by_query(new, forecasts))
        outcomes = [one.outcome for one in given]
        before = highlights.curves_before(self._db, self.net, marked, earlier) if self.marked != earlier else {}
        if Counter(self._learned) - Counter(outcomes) or set(earlier) - set(self.marked):
            self.net.forget()
        if automatic:
            self._judge = self._judge or AutomaticPairs(self._db, self.net.spaces, seed=self._config.seed)
            self._unopposed = self._judge.unopposed(automatic, given)
        held_out = self._fit(given, self._unopposed, marked)
        self._learned = outcomes
        highlights.store_curves(self._db, self.net, marked, before)
        # A forecast was made without its label too, so it stands in where a kind cannot leave one out.
        scores = _by_query(new, forecasts) if held_out is None else _by_query(given, held_out)
        queries.store_predictions(self._db, "held_out", scores)

    def store_explanation(self, names: Sequence[str]) -> None:
        if self.net.fitted and not self.is_empty:
            store_explanation(self._db, self.net, self.labelled, self._config, names, basis=self.basis)

    def store_highlights(self, latest: int | None) -> None:
        if self._fitted:
            highlights.store_highlights(self._db, self.net, self.labelled, self._fitted, latest)
            highlights.store_stage_returns(self._db, self.net, self._stages)


def _by_query(given: Sequence[Preference], values: Tensor) -> list[tuple[int, float]]:
    return list(zip((one.query_id for one in given), values.tolist(), strict=True))
