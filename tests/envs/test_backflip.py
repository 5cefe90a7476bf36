"""The backflip demo: what counts as a flip, and what a labeler is shown."""

import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import Running, frames_of, inline, refusal, until

import rlhp
from rlhp.envs.backflip import FlipCounter

AIR, FOOT, BODY = {"foot": False, "body": False}, {"foot": True, "body": False}, {"foot": False, "body": True}


@pytest.mark.parametrize(
    ("moments", "count"),
    [
        ([(0, FOOT), (-180, AIR), (-350, FOOT)], 1),
        ([(0, FOOT), (-290, FOOT), (-330, FOOT), (-380, FOOT), (-720, FOOT)], 2),
        ([(0, FOOT), (180, AIR), (360, FOOT)], 0),  # a front flip
        ([(0, FOOT), (-180, BODY), (-360, FOOT)], 0),  # a handspring
        ([(0, FOOT), (-180, BODY), (-360, FOOT), (-720, FOOT)], 1),
        ([(0, FOOT), (-360, AIR), (-450, BODY)], 0),  # never landed
        ([(0, FOOT), (-290, FOOT), (-650, FOOT)], 0),  # never upright
        ([(40, FOOT), (-40, FOOT)] * 3, 0),
    ],
)
def test_only_a_clean_backward_turn_from_upright_to_upright_counts(moments, count):
    counter = FlipCounter()
    for degrees, touching in moments:
        counter.see(math.radians(degrees), **touching)
    assert counter.count == count


def test_it_falls_over_without_ending_and_pays_for_turning_backward():
    env = gym.make("rlhp/HopperBackflip-v0")
    paid = {}
    for spin in (-6, 6):
        env.reset(seed=0)
        env.unwrapped.set_state(np.array([0, 2.0, 0, 0, 0, 0]), np.array([0, 0, spin, 0, 0, 0]))
        steps = [env.step(np.zeros(3)) for _ in range(250)]
        paid[spin], (observation, _, terminated, truncated, info) = steps[0][1], steps[-1]
        assert observation in env.observation_space and observation[-3:].tolist()[1:] == [1, 1]
        assert not any(step[2] for step in steps) and not terminated and truncated and not info["is_success"]
    assert paid[-6] > 1 > -1 > paid[6]


@pytest.mark.slow
def test_the_demo_shows_slowed_clips_that_go_red_in_a_fall(tmp_path):
    with Running("demo", "backflip", "--no-open", "--port", 0, cwd=tmp_path) as demo:
        demo.links()
        run = tmp_path / "runs" / "backflip"
        until(lambda: len(list(run.glob("videos/[0-9]*.mp4"))) >= 4)
    clips = [np.array(frames_of(path), int) for path in run.glob("videos/[0-9]*.mp4")]
    assert {len(frames) for frames in clips} == {61} and rlhp.open_run(run).config.agent == "sac"
    assert max((frames[..., 0] > 4 * frames[..., 1] + 20).mean() for frames in clips) > 0.003


def test_an_unknown_demo_is_refused():
    assert "Choose pendulum or backflip" in refusal(inline("demo", "frontflip"))
