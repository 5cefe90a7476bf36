"""Training an expert: the one algorithm that pays the environment's own reward."""

from rlhp.agents.cloning import warm_start
from rlhp.agents.learner import Learner
from rlhp.agents.ppo import PPOLearner
from rlhp.agents.sac import SACLearner
from rlhp.config.derived import n_envs
from rlhp.config.schema import Config
from rlhp.envs.sizing import exploration_steps
from rlhp.teaching.algorithms.base import Algorithm
from rlhp.types import Clip

TRIES = 3  # episodes of the fresh policy that must all earn the same for the reward to count as flat
SEARCH_SHARE = 0.1  # of the step budget, at most
WANTED = 8  # better episodes to find


class ExpertTraining(Algorithm):
    def __init__(self, learner: Learner, config: Config) -> None:
        super().__init__(learner)
        self._config = config
        learner.use_true_reward()

    def start(self) -> None:
        learner, config = self.learner, self._config
        if isinstance(learner, PPOLearner):
            self._search(learner)
        elif isinstance(learner, SACLearner):  # held actions reach further than its own jitter
            learner.explore(
                min(exploration_steps(config, learner.collector.env_info), int(SEARCH_SHARE * config.steps))
            )

    def _search(self, learner: PPOLearner) -> None:
        """Where a fresh policy earns the same whatever it does, PPO has no slope to climb. Search with varied
        behaviour for episodes that earn more, and begin from those."""
        limit = learner.collector.env_info.episode_steps
        one_each, allowed = n_envs(self._config) * limit, SEARCH_SHARE * self._config.steps
        if one_each > allowed or limit > learner.collector.kept_steps:
            return
        tried = [learner.play(deterministic=False, steps=limit) for _ in range(TRIES)]
        if len({(len(episode), sum(episode.true_rewards)) for episode in tried}) > 1:
            return
        flat, better = sum(tried[0].true_rewards), list[Clip]()
        while len(better) < WANTED and learner.steps + one_each <= allowed:
            learner.explore(one_each)
            explored = learner.collector.buffer.whole_episodes()
            better += [episode.clip() for episode in explored if sum(episode.true_rewards) > flat]
        if better:
            warm_start(learner.policy, better, seed=self._config.seed)
