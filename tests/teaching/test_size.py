"""Cost and memory follow neither the observation's size nor an episode's length. benchmarks/size.py has the figures."""

import gc
import tracemalloc

import numpy as np
import odd_toys
import pytest
import torch
from gymnasium import spaces
from helpers import brighter, inline, new_run, quick, refusal, sql, succeeds

import rlhp
from rlhp.envs import sizing
from rlhp.envs.factory import EnvFactory
from rlhp.envs.recording import Episode, Recorder
from rlhp.envs.spaces import to_json
from rlhp.exchange import archives, episodes, spool
from rlhp.rewards.covariance import InFeatures, InPairs, covariance
from rlhp.storage import clips, environment, labels, queries
from rlhp.storage.folder import RunFolder


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pairs", [0, 1, 5, 20])
def test_both_forms_of_the_covariance_agree(pairs):
    random = torch.Generator().manual_seed(pairs)
    design, curvature, variance, columns = (
        torch.rand(shape, generator=random).double() for shape in ((2, pairs, 9), (2, pairs), (2, 9), (2, 9, 3))
    )
    one, other = (form(design, 9 * curvature, variance) for form in (InFeatures, InPairs))
    torch.testing.assert_close(one.log_narrowing(), other.log_narrowing())
    for method, arguments in (("times", [columns]), ("diagonal", []), ("of_gaps", [])):
        assert torch.allclose(getattr(one, method)(*arguments), getattr(other, method)(*arguments))
    draws = other.sample(40_000, random)
    assert torch.allclose(draws @ draws.mT / 40_000, one.times(torch.eye(9).double()), atol=0.02)


def test_thousands_of_features_are_fitted_in_the_space_of_the_labels(run):
    assert isinstance(covariance(*(torch.ones(shape).double() for shape in ((1, 3, 999), (1, 3), (1, 999)))), InPairs)
    env = odd_toys.seeing(spaces.Box(0, 1, (4000,)), lambda level: np.full(4000, level / 255))
    rlhp.train(run, quick(env=env, steps=512), gatherer=brighter)
    levels = np.repeat(np.float32([[0.3], [0.5], [0.7]]), 4000, axis=1)
    assert np.diff(rlhp.load_reward(run).predict(levels, [1, 1, 1], levels)).min() > 0


@pytest.mark.slow
def test_memory_does_not_follow_the_length_of_an_episode_and_late_clips_replay(tmp_path, monkeypatch):
    for name in ("RUNNING_BYTES", "BUFFER_BYTES"):
        monkeypatch.setattr(sizing, name, 10**6)
    env = odd_toys.seeing(
        spaces.Box(0, 255, (40, 40, 3), np.uint8), lambda level: odd_toys.bar(level, (40, 40, 3)), base=odd_toys.Lamp
    )

    def most_frames_held(name, steps):
        held = []

        def gatherer(left, right):
            episodes = (one for one in gc.get_objects() if type(one) is Episode)
            held.append(len({id(frame) for one in episodes for frame in one.observations}))
            return brighter(left, right)

        ppo = {"n_envs": 2, "n_epochs": 1, "stagger": False}
        queries = {"candidates": 8, "front_load": False, "selector": "random"}
        config = quick(env=env, episode_steps=steps, steps=3000, labels=8, ppo=ppo, queries=queries)
        gc.collect()
        rlhp.train(tmp_path / name, config, gatherer=gatherer)
        return max(held)

    short, long = most_frames_held("short", 50), most_frames_held("long", 1500)
    assert long < short + 10**6 / (40 * 40 * 3) < 1000
    with RunFolder.open(tmp_path / "long").connect() as db:
        stored = [clips.load_whole(db, one) for (one,) in db.execute("SELECT id FROM clips").fetchall()]
    clip = max(stored, key=lambda one: len(one.replay.lead_actions))
    lead, actions = len(clip.replay.lead_actions), iter([*clip.replay.lead_actions, *clip.actions])
    again = Recorder(EnvFactory.of(quick(env=env, episode_steps=1500)).make(), np.random.default_rng(0))
    again.play(lambda _: next(actions), steps=lead + len(clip), seed=clip.replay.seed)
    assert lead > 300 and np.array_equal(again.episode.clip(lead).observations, clip.observations)


def test_an_export_goes_out_and_comes_back_a_clip_at_a_time(run, tmp_path, monkeypatch):
    for module in (spool, episodes):
        monkeypatch.setattr(module, "KEPT_BYTES", 10**6)
    observations = spaces.Dict(screen=odd_toys.Screen().observation_space, level=spaces.Discrete(256))
    with new_run(run).connect() as db:
        environment.store_spaces(db, environment.Spaces([to_json(observations), to_json(spaces.Discrete(3))]))
        for level in range(0, 240, 2):
            frames = (np.array([odd_toys.bar(level + side)] * 13) for side in (0, 1))
            pair = (
                rlhp.Clip({"screen": one, "level": np.full(13, level + at)}, np.ones(12, int))
                for at, one in enumerate(frames)
            )
            labels.add_label(db, queries.add_query(db, *pair, round_number=0).id, "script", "right")
    export, again = tmp_path / "export", tmp_path / "again"
    assert peak(lambda: succeeds("export", run, export)) < 20e6  # of 112 MB
    assert peak(lambda: succeeds("import", again, export)) < 20e6
    digests = "SELECT digest FROM clips ORDER BY digest"
    assert sql(again, digests) == sql(run, digests) and len(rlhp.open_run(again).preferences()) == 120
    monkeypatch.setattr(archives, "MOST_SHRINKAGE", 0)
    monkeypatch.setattr(archives, "ANY_SHRINKAGE_BELOW", 10**5)
    assert "An episode in" in refusal(inline("import", tmp_path / "third", export))
