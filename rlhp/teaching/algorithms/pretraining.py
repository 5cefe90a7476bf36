"""Preferences with demonstrations (Ibarz et al. 2018): they are ranked above early play, and the agent clones them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlhp.agents.adam import Adam
from rlhp.agents.builtin import BuiltInLearner
from rlhp.agents.cloning import BCTrainer
from rlhp.agents.evaluation import Policy, actor_of
from rlhp.agents.learner import Learner
from rlhp.experts.expert import Expert
from rlhp.parts import Parts
from rlhp.storage import episodes
from rlhp.teaching.algorithms.preferences import Preferences
from rlhp.teaching.session import TrainingSession
from rlhp.types import Clip, term_values, window

CLONING_STEPS = 1500
CLONING_RATE = 2e-3
DAGGER_ROUNDS = 3  # times that an expert is asked what it would have done in the clone's place
BC_STEPS_A_ROLLOUT = 32


class SeededPreferences(Preferences):
    """The demonstrations teach the reward alone."""

    def __init__(
        self, learner: Learner, session: TrainingSession, parts: Parts, demonstrations: Sequence[Clip]
    ) -> None:
        super().__init__(learner, session, parts)
        self._demonstrations = list(demonstrations)
        self._rng = np.random.default_rng([session.config.seed, learner.steps])

    def start(self) -> None:
        session = self._session
        super().start()
        session.report("cloning")
        self._add_automatic_pairs()
        self._pretrain()
        session.report("fitting demonstrations")
        self._reward.update()

    def _add_automatic_pairs(self) -> None:
        early = self.learner.clips(count)[:count] if (count := self._session.config.imitation.pairs) else []
        episodes.set_automatic_pairs(self._session.db, [(self._demonstrated_clip(), clip) for clip in early])

    def _pretrain(self) -> None:
        """The agent's turn."""

    def _demonstrated_clip(self) -> Clip:
        """As with the agent's clips, one may be cut short by its episode's end."""
        episode, steps = (
            self._demonstrations[self._rng.integers(len(self._demonstrations))],
            self.learner.collector.clip_steps,
        )
        latest = len(episode) - (max(steps // 4, 1) if episode.terminated else steps)
        start = int(self._rng.integers(max(latest, 0) + 1))
        return window(episode, start, min(start + steps, len(episode)))


class PretrainedPreferences(SeededPreferences):
    learner: BuiltInLearner

    def __init__(
        self,
        learner: BuiltInLearner,
        session: TrainingSession,
        parts: Parts,
        demonstrations: Sequence[Clip],
        *,
        expert: Policy | None,
    ) -> None:
        super().__init__(learner, session, parts, demonstrations)
        self._expert = expert
        self._limit = min(learner.collector.env_info.episode_steps, learner.collector.kept_steps)
        self._bc = BCTrainer(learner.policy, self._demonstrations, self._rng)
        self._optimizer = Adam(learner.policy.parameters(), CLONING_RATE, fused=True)

    def _pretrain(self) -> None:
        learner = self.learner
        self.phase, self._goals = "clone", []  # the demonstrations are the better start
        if not self._copy_expert():
            self._clone()
        learner.require_finite()
        if learner.replay:  # so that the critics know the demonstrated states from the start
            learner.replay.add_episodes(self._demonstrations, np.vstack(list(map(self._terms, self._demonstrations))))
        for _ in range(4):  # so that the first pairs show the clone too
            learner.collector.buffer.add(learner.play(deterministic=False, steps=self._limit))

    def _terms(self, clip: Clip) -> np.ndarray:
        """As a Transition has them."""
        return term_values(clip, self._settings.terms)

    def _copy_expert(self) -> bool:
        """One of the same shape needs no cloning."""
        ours, theirs = self.learner.policy, self._expert
        if isinstance(theirs, Expert) and (plain := theirs.plain_actor()) and plain.fits(ours):
            self._bc.update_statistics()
            ours.extractor.freeze_statistics()
            plain.copy_into(ours)
            return True
        if not isinstance(theirs, type(ours)) or (theirs.net_arch, theirs.activation_fn) != (
            ours.net_arch,
            ours.activation_fn,
        ):
            return False
        if theirs.view.preprocess != ours.view.preprocess and theirs.observation_space != ours.observation_space:
            return False
        ours.load_state_dict(theirs.state_dict())
        return True

    def _clone(self) -> None:
        self._bc.update_statistics()
        clips = self._demonstrations
        for turn in range(1 + DAGGER_ROUNDS * (self._expert is not None)):
            if turn:
                clips = clips + [self._dagger_episode() for _ in range(4)]
            trainer = BCTrainer(self.learner.policy, clips, self._rng)
            for step in range(CLONING_STEPS):
                self._optimizer.param_groups[0]["lr"] = CLONING_RATE * (1 - step / CLONING_STEPS)
                trainer.step(self._optimizer)
            self._session.poll()
        self._bc = trainer

    def _dagger_episode(self) -> Clip:
        """The clone's episode with the expert's actions (DAgger): it shows how to recover from the clone's slips."""
        assert self._expert
        episode = self.learner.play(deterministic=False, steps=self._limit)
        actions = list(map(actor_of(self._expert, deterministic=True), episode.observations[:-1]))
        return replace(episode.clip(), actions=np.array(actions))

    def after_rollout(self) -> None:
        if not self._reward.opposes_demonstrations:
            self._rehearse()
        super().after_rollout()

    def _rehearse(self) -> None:
        """Less and less: a young reward and an untrained critic would undo the clone, and later the
        labels must be free to overrule it."""
        left = 1 - self.learner.steps / self._session.config.steps
        self._optimizer.param_groups[0]["lr"] = CLONING_RATE / 2 * max(left, 0)
        for _ in range(BC_STEPS_A_ROLLOUT if left > 0 else 0):
            self._bc.step(self._optimizer)
