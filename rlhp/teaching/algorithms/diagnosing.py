"""Measure what the findings go by: how the agent stands beside the labelled clips, and what came before those."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from scipy.spatial.distance import cdist

from rlhp.agents.collector import Collector
from rlhp.envs.flattening import flattener, width
from rlhp.envs.spaces import images_in
from rlhp.rewards.base import PreferenceDataset
from rlhp.rewards.inputs import MOST_VALUES
from rlhp.rewards.terms.sample import spread_of
from rlhp.storage import clips, diagnosis, environment, labels
from rlhp.storage.diagnosis import Conduct, Past
from rlhp.storage.labels import Preference
from rlhp.teaching import findings
from rlhp.teaching.algorithms.past import Retraced, likeliest_event
from rlhp.teaching.algorithms.reward_trainer import RewardTrainer
from rlhp.teaching.session import TrainingSession
from rlhp.types import Clip

RECENT_CLIPS, LABELLED_CLIPS = 64, 256  # that the agent is judged by, and against
BEST = 0.9  # the quantile of the labelled clips that the agent is measured against
DOUBTERS = 0.85  # the quantile of the plausible rewards' shortfalls
LABELS_RETRACED, AGAIN = 128, 1.5  # the past is tested on the newest, each time that the labels have grown so much
FORESEEN = 0.75  # the share of right forecasts, with which nothing seems to be missing
REPLAYED_SHARE = 0.5  # of the step budget


class Diagnosing:
    def __init__(self, session: TrainingSession, collector: Collector) -> None:
        self._session, self._collector, self._spaces = session, collector, collector.env_info.spaces
        self._retraced: dict[int, Retraced] = {}

    def update(self, reward: RewardTrainer, *, is_last_reward: bool) -> None:
        """The agent is judged only by the last, since the labels that are still to come are there to mend it."""
        db, count, known = self._session.db, len(reward.fitted_on), diagnosis.current_past(self._session.db)
        diagnosis.store(db, Conduct, self._conduct(reward) if is_last_reward else None)
        if not known or (count > known.labels and (is_last_reward or count >= AGAIN * known.labels)):
            diagnosis.store(db, Past, self._past(reward))

    def _conduct(self, reward: RewardTrainer) -> Conduct | None:
        db, net, labelled = self._session.db, reward.net, _clips_of(reward.fitted_on)
        if not (labelled and net.fitted and (recent := self._collector.recent_clips(RECENT_CLIPS))):
            return None
        some = [labelled[at] for at in spread_of(len(labelled), LABELLED_CLIPS)]
        own, known = (
            torch.vstack([net.returns(encoded), net.sample_returns(encoded)]).numpy()
            for encoded in (list(map(net.encode, recent)), list(map(reward.labelled.get, some)))
        )
        first = np.array([clips.round_of(db, clip) == 0 for clip in some])
        best, start = np.quantile(known, BEST, axis=1), np.median(known[:, first] if first.any() else known, axis=1)
        shortfalls = (best - np.median(own, axis=1)) / np.where(best > start, best - start, np.inf)
        flatten, novelty = flattener(self._spaces[0]), 0.0
        if len(reward.fitted_on) >= findings.MANY and not images_in(self._spaces[0]):
            seen = [flatten(clips.load_clip(db, clip).observations) for clip in some]
            episodes = [replay.seed if (replay := clips.load_replay(db, clip)) else -clip for clip in some]
            novelty = novelty_of([flatten(one.observations) for one in recent], seen, np.array(episodes))
        return Conduct(float(shortfalls[0]), float(np.quantile(shortfalls[1:], DOUBTERS)), novelty, reward.basis)

    def _past(self, reward: RewardTrainer) -> Past | None:
        """It replays the labelled clips, so only where there is a doubt."""
        if not self._collector.env_info.replays or images_in(self._spaces[0]):
            return None
        if len(reward.fitted_on) < findings.MANY or fmean(labels.forecast_hits(self._session.db) or [0]) >= FORESEEN:
            return None
        if len(given := self._retrace(reward.fitted_on)) < findings.MANY:
            return None
        ids = _clips_of(given)
        pairs = torch.tensor([[ids.index(one.left_clip), ids.index(one.right_clip)] for one in given])
        data = PreferenceDataset([], pairs, torch.tensor([one.p_left for one in given]))
        known = (reward.net.evidence or 0) * len(given) / len(reward.fitted_on)
        found = likeliest_event(reward.net, [self._retraced[clip] for clip in ids], data, known=known)
        return Past(*found, len(reward.fitted_on), labels.digest(reward.fitted_on))

    def _retrace(self, fitted: Sequence[Preference]) -> list[Preference]:
        """The newest of them whose episodes can be replayed within the limits."""
        db, collector, given, kept = self._session.db, self._collector, [], dict[int, Clip]()
        steps = min(REPLAYED_SHARE * self._session.config.steps, MOST_VALUES / width(self._spaces[0]))
        oldest = environment.last_clip_before_change(db)
        for one in (one for one in fitted[::-1][:LABELS_RETRACED] if one.left_clip > oldest):
            pair = {clip: clips.load_whole(db, clip) for clip in (one.left_clip, one.right_clip)}
            lengths = [len(clip.replay.lead_actions) + len(clip) if clip.replay else math.inf for clip in pair.values()]
            if max(lengths) <= collector.kept_steps and (steps := steps - sum(lengths)) >= 0:
                given.append(one)
                kept |= pair
        if len(given) >= findings.MANY:
            self._retraced = {
                number: self._retraced.get(number) or Retraced(clip, collector.play_again(clip).observations)
                for number, clip in kept.items()
            }
        return given


def _clips_of(given: Sequence[Preference]) -> list[int]:
    return list(dict.fromkeys(clip for one in given for clip in (one.left_clip, one.right_clip)))


def novelty_of(recent: Sequence[np.ndarray], labelled: Sequence[np.ndarray], episodes: np.ndarray) -> float:
    """Each is a clip's observations, and stands for their mean. Labelled clips of one episode may nearly coincide."""
    spread = np.concatenate(labelled).std(0, dtype=float)
    own, known = (
        np.array([one.mean(0) for one in some]) / np.where(spread, spread, np.inf) for some in (recent, labelled)
    )
    usual = np.median(np.where(episodes[:, None] == episodes, np.inf, cdist(known, known)).min(1))
    return float(np.median(cdist(own, known).min(1)) / usual) if usual else 0
