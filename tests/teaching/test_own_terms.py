"""`reward.terms`: the weights of terms that the user already has."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
import toy_datasets
import toys
from helpers import QUICK_FLAGS, dump, inline, quick, refusal, reported, sql, succeeds
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import rlhp
from rlhp.exchange.episodes import read_episodes
from rlhp.exchange.minari_sets import write_minari
from rlhp.video.writer import write_video

TRUE = toys.Mixer.WEIGHTS
ALONE = {"terms": list(TRUE), "observations": []}
FLAGS = ["--set", f"reward.terms={list(TRUE)}", "--set", "reward.observations=[]"]


def mixer(**settings):
    return quick(**{"env": "toys:Mixer-v0", "labeler": "synthetic", "labels": 60, "video": {"fps": 8}} | settings)


def weights_of(run):
    """They must point the true way, and their intervals cover it."""
    found = {one["name"]: one for one in reported("explain", run)["terms"]}
    true, weights = np.array(list(TRUE.values())), np.array([found[name]["weight"] for name in TRUE])
    assert set(found) == set(TRUE) and true @ weights / np.linalg.norm(true) / np.linalg.norm(weights) > 0.95
    for name, scaled in zip(TRUE, true * np.linalg.norm(weights) / np.linalg.norm(true), strict=True):
        assert found[name]["low"] < scaled < found[name]["high"]
    return weights


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_their_weights_are_learned_and_are_all_of_the_reward(run, agent):
    config = (
        mixer(reward=ALONE)
        if agent == "ppo"
        else rlhp.Config(
            env="toys:Mixer-v0", labeler="synthetic", labels=60, video={"fps": 8}, agent="sac", steps=4096, reward=ALONE
        )
    )
    weights, reward = weights_of(rlhp.train(run, config).path), rlhp.load_reward(run)
    values, seen = np.random.default_rng(0).normal(size=(3, 7)), np.ones((7, 2))
    assert reward.predict(seen, seen, seen, terms=dict(zip(TRUE, values, strict=True))) == pytest.approx(
        weights @ values, abs=1e-5
    )
    with pytest.raises(rlhp.RlhpError, match="Add terms="):
        reward.predict(seen, seen, seen)
    if agent == "sac":  # its buffer was paid by them, also after it was saved
        rlhp.train(run, rlhp.Config(steps=8192))
        assert rlhp.evaluate(run)["mean_return"] > 20


def test_the_info_reaches_no_clip_unless_it_is_asked_for(run):
    seen = []
    rlhp.train(run, mixer(labels=4), gatherer=lambda left, right: seen.append(left.terms) or "left")
    assert seen == [{}] * 4


def test_terms_that_are_added_later_are_replayed_and_go_along_with_the_labels(run, tmp_path):
    rlhp.train(run, mixer())
    succeeds("train", run, *FLAGS)
    weights = weights_of(run)
    assert reported("status", run)["labels"] == 60
    succeeds("export", run, tmp_path / "export")
    succeeds("import", tmp_path / "other", tmp_path / "export")
    again = reported("explain", tmp_path / "other", "--set", "reward.observations=[]")
    assert sorted(one["weight"] for one in again["terms"]) == pytest.approx(sorted(weights), rel=0.1)
    assert "effort" not in [one["name"] for one in reported("explain", run, "--set", 'reward.off=["effort"]')["terms"]]


@pytest.mark.parametrize(
    ("setting", "said"),
    [('reward.terms=["note"]', "Its numbers are near, effort, parts/spin"), ("reward.kind=mlp", "Only the default")],
)
def test_a_term_that_cannot_be_used_is_refused_before_a_run_is_made(run, setting, said):
    flags = "--env", "toys:Mixer-v0", "--labeler", "synthetic", *FLAGS, "--set", setting
    assert said in refusal(inline("train", run, *flags)) and not run.exists()


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixer")
    succeeds("expert", folder / "agent", "--env", "toys:Mixer-v0", "--steps", 512, *QUICK_FLAGS)
    succeeds("record", folder / "agent", folder / "few.npz", "--episodes", 2, "--set", FLAGS[1])
    assert set(read_episodes(folder / "few.npz").clips[0].terms) == set(TRUE)
    rng = np.random.default_rng(0)
    terms = {name: rng.normal(size=(60, 1)) + rng.normal(size=(60, 10)) for name in TRUE}
    arrays = {"obs": rng.random((660, 2)), "acts": rng.random((600, 2)), "indices": np.arange(10, 600, 10)}
    rewards = sum(TRUE[name] * one for name, one in terms.items())
    np.savez(
        folder / "episodes.npz", **arrays, rews=rewards.ravel(), **{name: one.ravel() for name, one in terms.items()}
    )
    return folder / "episodes.npz", terms, rewards.sum(1)


def test_an_episode_files_arrays_are_terms_with_no_environment(run, episodes, tmp_path):
    succeeds("import", run, episodes[0])
    assert "episode 0 does not have" in refusal(
        inline("train", run, "--set", 'reward.terms=["x"]', "--labeler=synthetic")
    )
    succeeds("train", run, "--labeler", "synthetic", "--labels", 40, *FLAGS)
    weights = weights_of(run)
    succeeds("export", run, tmp_path / "export")
    reward = runpy.run_path(tmp_path / "export" / "reward.py")["reward"]
    assert reward(None, np.zeros(3), None, None, np.eye(3)) == pytest.approx(weights, rel=1e-4)
    assert reward(None, None, None, None, dict.fromkeys(TRUE, 1.0)) == pytest.approx([sum(weights)], rel=1e-4)


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minaris_infos_are_terms_and_belong_to_their_own_steps(tmp_path, storage):
    paid, ends, space = np.arange(10.0), np.arange(9) == 8, gym.spaces.Discrete(10)  # the first is the reset's
    infos = {"paid": paid.tolist(), "costs": {"twice": 2 * paid[:, None]}, "at": np.zeros((10, 3)), "word": ["on"] * 10}
    episode = EpisodeBuffer(None, None, None, np.arange(10), np.arange(9), paid[1:], ends, ends & False, infos)
    (data := tmp_path / "made-v0" / "data").mkdir(parents=True)
    MinariStorage.new(data, space, space, data_format=storage).update_episodes([episode])
    found = read_episodes(tmp_path / "made-v0")
    write_minari(tmp_path / "again-v0", found, None)
    for [clip] in (found.clips, read_episodes(tmp_path / "again-v0").clips):
        assert set(clip.terms) == {"paid", "costs/twice"}
        assert clip.terms["paid"] == pytest.approx(clip.true_rewards) == clip.terms["costs/twice"] / 2


@pytest.mark.parametrize("separator", [",", ";"])
def test_videos_with_a_table(run, episodes, tmp_path, separator):
    (_, terms, returns), videos, table = episodes, tmp_path / "videos", tmp_path / "terms.csv"
    for number in range(24):
        write_video(
            videos / f"take {number}.mp4", [np.full((16, 16, 3), 10 * number + at, np.uint8) for at in range(4)], fps=4
        )
    rows = [["Video", "Step", *map(str.title, TRUE), "Robot"]]
    rows += [
        [f"take {at}.mp4", step, *(one[at, step] for one in terms.values()), "a"]
        for step in range(10)
        for at in range(24)
    ]
    text = "\r\n".join(separator.join(map(str, row)) for row in rows)
    table.write_text(text if separator == "," else text.replace(".", ",").replace(",mp4", ".mp4"), "utf-8-sig")
    assert "reward.terms" in succeeds("import", run, videos, table)
    by_key = {key: returns[int(name.strip('"take '))] for key, name in sql(run, "SELECT key, name FROM known_episodes")}

    def gatherer(left, right):
        return "left" if by_key[left.excerpt.episode] > by_key[right.excerpt.episode] else "right"

    rlhp.train(run, rlhp.Config(labels=40, reward=ALONE), gatherer=gatherer)
    weights, before = weights_of(run), dump(run)
    table.write_text("episode,near\ntake 0,1\ntake 1,much\n")
    assert "line 3: near is 'much'" in refusal(inline("import", run, table)) and dump(run) == before
    table.write_text("episode,near\n" + "".join(f"take {at},{-terms['near'][at].sum()}\n" for at in range(24)))
    succeeds("import", run, table)  # a corrected table, with a row for each episode
    found = {one["name"]: one["weight"] for one in reported("explain", run)["terms"]}
    assert found["near"] == pytest.approx(-weights[0], rel=0.05)


def test_a_lerobot_column_is_a_term(run, tmp_path):
    succeeds("import", run, toy_datasets.lerobot_v3(tmp_path / "robot", cameras=(), task=lambda _: "Shine"))
    terms = "--set", 'reward.terms=["next.reward", "timestamp"]', "--set", "reward.observations=[]"
    succeeds("train", run, "--labeler", "synthetic", "--labels", 30, *terms)
    first = reported("explain", run)["terms"][0]
    assert first["name"] == "next.reward" and first["low"] > 0
