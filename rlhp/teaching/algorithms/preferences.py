"""Learning from preferences: ask, fit the reward, and train on it."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlhp.agents.builtin import BuiltInLearner
from rlhp.agents.cloning import warm_start
from rlhp.agents.learner import Learner
from rlhp.agents.ppo import PPOLearner
from rlhp.agents.sac import SACLearner
from rlhp.config.derived import learns_from_labels_alone, n_envs
from rlhp.config.schema import RewardSettings
from rlhp.envs.recording import Episode
from rlhp.envs.sizing import exploration_steps
from rlhp.errors import InputError
from rlhp.models.checkpoints import Checkpoint
from rlhp.parts import Parts
from rlhp.queries.selectors import make_selector
from rlhp.rewards.kinds import make_reward
from rlhp.storage import clips, marks
from rlhp.storage.labels import Preference
from rlhp.teaching.algorithms import goals
from rlhp.teaching.algorithms.base import Algorithm, Phase
from rlhp.teaching.algorithms.diagnosing import Diagnosing
from rlhp.teaching.algorithms.reward_trainer import RewardTrainer
from rlhp.teaching.findings import findings_of
from rlhp.teaching.labeling import LabelCollector
from rlhp.teaching.queue import QueryQueue
from rlhp.teaching.session import TrainingSession
from rlhp.types import Clip, RewardFunction, prefixed, window

DETOUR_SHARE = 0.125  # of the training steps, while there are labels to come
SETTLING_SHARE = 0.5  # of the labels, the last, over which SAC's sampled rewards close in on their mean
LEAST_AGREEMENT = 0.6  # the correlation with the last reward, below which PPO starts afresh
RELEARNING_SHARE = 0.25  # of the step budget: what must be left for PPO to start afresh after a mark
MARKS_ASKED_ABOUT = 3  # the newest, of those that arrive together
log = logging.getLogger(__name__)


def _reads(settings: RewardSettings) -> object:
    return settings.observations, settings.terms, settings.off


class Preferences(Algorithm):
    """It explores until the labels say where to go, clones any goal that it met meanwhile, and then trains."""

    phase: Phase = "explore"

    def __init__(self, learner: Learner, session: TrainingSession, parts: Parts) -> None:
        super().__init__(learner)
        self._session, config = session, session.config
        self._goals: list[Clip] = []  # explored episodes that ended themselves, until the agent first trains
        self._reward_model = parts.reward_model
        self._make_reward()
        self._asks_otherwise = False  # the reward has come to read or pay other things, since the agent last trained
        self._explained_with: list[str] | None = None  # the observation's names
        self._diagnosing, self._said = Diagnosing(session, learner.collector), set[str]()
        self._marks_trained_on: list[int] = []
        if learns_from_labels_alone(config):
            learner.expect_changes()
        selector = make_selector(config, parts.selector, has_trained=lambda: self.phase == "train")
        queue = QueryQueue(session.db, config, learner, lambda some: self._reward.sample_returns(some), selector)
        self._labeling = (
            LabelCollector(session, queue, parts.gatherer, rollout_steps=learner.rollout_steps)
            if session.asking
            else None
        )

    def _make_reward(self) -> None:
        session, spaces = self._session, self.learner.collector.env_info.spaces
        self._settings, self._names = session.config.reward, session.names
        self._net = make_reward(spaces, self._settings, self._reward_model, seed=session.config.seed, names=self._names)
        self._reward = RewardTrainer(session.db, self._net, session.config)

    def _is_made_as(self, settings: RewardSettings, names: list[str]) -> bool:
        return settings == self._settings and (settings.observations is None or names == self._names)

    def _reward_is_outdated(self) -> bool:
        """By an edit, whose maker is waiting to see what it does."""
        session = self._session
        return self._reward.marks_have_changed() or not self._is_made_as(session.config.reward, session.names)

    @property
    def about(self) -> dict[str, Any]:
        return super().about | {"reward": self._settings.model_dump(), "names": self._names}

    def start(self) -> None:
        self._explore_first()

    def _explore_first(self) -> None:
        """For the configured share of the steps: enough for a clip from each environment, and at most half."""
        session, config = self._session, self._session.config
        if config.queries.explore and self._may_explore():
            one_clip_each = n_envs(config) * self.learner.collector.clip_steps
            wanted = max(round(config.queries.explore * config.steps, 6), one_clip_each)
            session.report("exploring")
            for _ in self._explore(until=session.steps + int(min(wanted, (config.steps - session.steps) / 2))):
                session.poll()
                session.report("exploring")

    def resume(self, saved: Checkpoint) -> None:
        super().resume(saved)
        if self.phase == "explore":
            self._goals = goals.from_tensors(saved.part("goals"))
        self._asks_otherwise = _reads(saved.reward_settings) != _reads(self._settings)
        if self._is_made_as(saved.reward_settings, saved.names):
            self._reward.resume(saved.part("reward"))
            self._marks_trained_on = self._reward.marked
        if not self._session.labels and self._may_explore() and learns_from_labels_alone(self._session.config):
            self.phase = "explore"  # the agent shows only what labels that no longer count have taught it
            self._explore_first()

    def _may_explore(self) -> bool:
        config = self._session.config
        return bool(self._labeling and config.queries.explore and self._session.labels < config.labels)

    def _explore(self, *, until: int) -> Iterator[None]:
        """In stretches that fit in memory, the shortest first. Endings outlast theirs, as one may be the find."""
        learner, buffer = self.learner, self.learner.collector.buffer
        longest = exploration_steps(self._session.config, learner.collector.env_info)
        earlier: list[Episode] = []
        while learner.steps < until:
            learner.explore((until - learner.steps) % longest or longest)
            ended = [episode for episode in buffer.whole_episodes() if episode.terminated][: goals.KEPT]
            for episode in earlier:
                buffer.add(episode)
            earlier = goals.quickest([*earlier, *ended])
            self._goals = goals.quickest([*self._goals, *(episode.clip() for episode in ended)])
            yield

    def before_round(self) -> None:
        with self._loosening():
            self._learn_reward()
        self.phase = self._next_phase()
        self._queue_pairs()  # before the agent starts, so that people label while it trains

    def _learn_reward(self) -> None:
        if self._labeling:
            self._labeling.collect(meanwhile=self._follow_edits)
        self._fit()
        if self._reward.is_empty:
            raise InputError(
                "No label is left to train from. Put a labeler back in the Team view, or give some with "
                "--labeler browser."
            )
        self.learner.set_reward(self._next_reward())

    @contextlib.contextmanager
    def _loosening(self) -> Iterator[None]:
        """Loosen PPO's habits, if the labels change meanwhile."""
        session, learner, known = self._session, self.learner, self._reward.fitted_on
        trains = known and self.phase == "train" and learns_from_labels_alone(session.config)
        if not (trains and isinstance(learner, PPOLearner)):
            yield
            return
        paid = self._reward.step_rewards(known)
        yield
        if known != self._reward.fitted_on:
            agreement = float(torch.stack([paid, self._reward.step_rewards(known)]).corrcoef()[0, 1])
            share = session.schedule(learner.rollout_steps).round_steps / session.config.steps
            # Where episodes end, the agent may never find a goal again, and single steps say little of a reward.
            learner.loosen(share, afresh=agreement < LEAST_AGREEMENT and not self._reward.has_endings())

    def _next_reward(self) -> RewardFunction:
        """Thompson sampling: the agent shows what a plausible reward leads to, and the next labels judge that.

        SAC's buffer is relabelled, so it keeps the steps that it took for another reward. PPO would never settle.
        """
        session, config = self._session, self._session.config
        if isinstance(self.learner, SACLearner) and learns_from_labels_alone(config) and self._may_explore():
            spread = min((1 - session.labels / config.labels) / SETTLING_SHARE, 1)
            return self._net.sample_reward(np.random.default_rng([config.seed, session.rounds]), spread=spread)
        return self._net.reward_function()

    def _fit(self) -> None:
        db, seen = self._session.db, self._reward.marked
        self._session.report("fitting")
        if not self._is_made_as(self._session.config.reward, self._session.names):
            self._make_reward()
            self._asks_otherwise, self._explained_with = True, None
        self._reward.update()
        if self._session.renderer or self._explained_with != self._session.names:
            self._explain()
        new = [mark for mark in marks.training_set(db) if mark.id in self._reward.marked and mark.id not in seen]
        if self._labeling and new and self._session.rounds:  # before the first round, they were imported
            stretches = [window(clips.load_clip(db, one.clip), one.start, one.stop) for one in new[-MARKS_ASKED_ABOUT:]]
            self._labeling.ask_about(stretches, self._net.spaces)

    def _explain(self) -> None:
        self._explained_with = self._session.names
        self._reward.store_explanation(self._explained_with)

    def _follow_edits(self) -> None:
        if self._reward_is_outdated():
            self._fit()
        elif self._explained_with != self._session.names:
            self._explain()

    def needs_new_round(self) -> bool:
        return self._reward_is_outdated()

    def _next_phase(self) -> Phase:
        if self._reward.mostly_ties and self._may_explore():
            return "explore"  # there is little to train on, so look for behaviour that is different
        clones = self._session.config.queries.warm_start and isinstance(self.learner, PPOLearner)
        if clones and self.phase == "explore" and self._goals and self._reward.prefers_endings():
            return "clone"  # a goal that exploring reached may be one that PPO's jitter never would
        return "train"

    def train(self, *, until: int, budget: int) -> Iterator[None]:
        if self.phase == "explore":
            return self._explore(until=until)
        if self.phase == "clone":
            assert isinstance(self.learner, PPOLearner)
            warm_start(self.learner.policy, self._goals, seed=self._session.config.seed)
        self.phase, self._goals = "train", []
        self._break_habits(steps_left=budget - self._session.steps)
        return self._train(until=until, budget=budget)

    def _break_habits(self, *, steps_left: int) -> None:
        """PPO is slow to bend a habit that it seldom shows, and quick to learn the rest again."""
        session, config, new = self._session, self._session.config, {*self._reward.marked} - {*self._marks_trained_on}
        is_bad = bool(new) and any(mark.id in new and not mark.good for mark in marks.training_set(session.db))
        must_change, self._marks_trained_on = is_bad or self._asks_otherwise, self._reward.marked
        self._asks_otherwise = False
        if not (must_change and isinstance(self.learner, PPOLearner) and session.rounds):
            return
        can_relearn = learns_from_labels_alone(config) and steps_left >= RELEARNING_SHARE * config.steps
        if can_relearn and config.ppo.rewind and not self._reward.has_endings():
            self.learner.loosen(0, afresh=True)

    def _train(self, *, until: int, budget: int) -> Iterator[None]:
        yield from super().train(until=until, budget=budget)
        if isinstance(self.learner, BuiltInLearner) and self._is_detour_due(budget):
            self.learner.detour()
            yield

    def _is_detour_due(self, budget: int) -> bool:
        """Where the renderer films the candidates itself, a detour would never be shown."""
        session, cost = self._session, self.learner.collector.detour_steps
        if not self._may_explore() or session.films_live or session.steps + cost >= budget:
            return False
        every = math.ceil(cost / (DETOUR_SHARE * session.schedule(self.learner.rollout_steps).round_steps))
        return (session.rounds + 1) % every == 0

    def after_rollout(self) -> None:
        self._queue_pairs()

    def _queue_pairs(self) -> None:
        if self._labeling:
            self._labeling.refresh()

    def after_showcase(self, clip_id: int | None) -> None:
        session = self._session
        self._reward.store_highlights(clip_id)
        if not session.renderer:
            self._explain()
        asks_more = self._labeling and session.labels < session.config.labels
        self._diagnosing.update(self._reward, is_last_reward=self.phase == "train" and not asks_more)
        for finding in findings_of(session.db, session.config):
            if finding.cause not in self._said:
                log.warning("%s%s", "So far: " * (session.steps < session.config.steps), finding.text)
            self._said.add(finding.cause)

    def fitted_on(self) -> list[Preference]:
        return self._reward.fitted_on

    def marked(self) -> list[int]:
        return self._reward.marked

    def state_dict(self) -> dict[str, Tensor]:
        return prefixed("reward", self._net.state_dict()) | prefixed("goals", goals.to_tensors(self._goals))
