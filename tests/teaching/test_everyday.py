"""The everyday benchmark's tasks are sound environments, and luck does not solve them."""

import random

import everyday
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

NAMES = "BlindErrand", "Errand", "Marker", "Orbit", *everyday.TUNING, *everyday.KEPT_ASIDE


@pytest.fixture(params=NAMES)
def env(request):
    return getattr(everyday, request.param)(render_mode="rgb_array")


def random_episode(env, seed):
    env.action_space.seed(seed)
    env.reset(seed=seed)
    steps = [env.step(env.action_space.sample())]
    while not any(steps[-1][2:4]):
        steps.append(env.step(env.action_space.sample()))
    return steps


def test_the_tasks_kept_aside_are_those_of_the_draw():
    names = sorted(everyday.TUNING + everyday.KEPT_ASIDE)
    assert sorted(random.Random(20).sample(names, 7)) == list(everyday.KEPT_ASIDE)


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
def test_a_task_passes_gymnasiums_checker(env):
    check_env(env)


def test_a_task_replays_from_its_seed(env):
    first, other, again = (random_episode(env, seed) for seed in (1, 2, 1))
    assert data_equivalence(first, again, exact=True)
    assert not data_equivalence(first, other)
    assert all(observation in env.observation_space for observation, *_ in first)


def test_a_task_shows_what_happens(env):
    env.reset(seed=1)
    before = env.render()
    random_episode(env, 1)
    assert (before.shape, before.dtype) == ((96, 96, 3), np.uint8)
    assert (before != env.render()).any()


def test_random_actions_rarely_solve_a_task(env):
    assert sum(random_episode(env, seed)[-1][4]["is_success"] for seed in range(20)) <= 2
