"""Labels outlive a change to the observation."""

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import dump, inline, live_labels, refusal, reported, sql, stored_clip, succeeds

import rlhp
from rlhp.storage import clips, replaying
from rlhp.storage.folder import RunFolder


class Timed(toys.Lamp):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = gym.spaces.Box(-999, 999, (2,))

    def observe(self):
        return np.float32([self.time, self.level])


class Flagged(toys.Lamp):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.observation_space = gym.spaces.Box(-999, 999, (3,))

    def observe(self):
        return np.float32([self.level / 255, self.level > 128, self.time])


class Faster(Timed):
    def step(self, action):
        self.level = min(self.level + 1, 255)
        return super().step(action)


class Mirrored(toys.Lamp):
    def observe(self):
        return 1 - super().observe()


class Squared(toys.Lamp):
    """It has no reward that could vouch for its steps."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode, pay=0)
        self.observation_space = gym.spaces.Box(0, 1, (2,))

    def observe(self):
        return np.float32([(self.level / 255) ** 2, self.time / 40])


for kind in (Timed, Flagged, Faster, Mirrored, Squared):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=40)


def labelled_clips(run):
    return [stored_clip(run, clip) for (clip,) in sql(run, "SELECT left_clip FROM preferences")]


@pytest.mark.parametrize(
    ("env", "levels"),
    [
        ("Timed-v0", lambda seen: seen[:, 1]),
        ("Mirrored-v0", lambda seen: 255 * (1 - seen[:, 0])),
        ("toys:Photo-v0", lambda seen: seen[:, 0, 0, 0]),
    ],
)
def test_every_label_counts_for_a_new_agent_on_the_new_observation(trained, env, levels):
    given, before, old_score = live_labels(trained), labelled_clips(trained), rlhp.evaluate(trained)
    said = inline("train", trained, "--env", env, "--labeler", "none").stderr
    assert "Every label counts, and a new agent starts" in said and "with: --labels 24 --labeler browser" in said
    assert live_labels(trained) == given and sql(trained, "SELECT min(steps) < 1024, max(steps) FROM rounds") == [
        (1, 2048)
    ]
    for old, new in zip(before, labelled_clips(trained), strict=True):
        assert levels(new.observations) == pytest.approx(toys.levels_of(old.observations), abs=1e-3)
    assert reported("status", trained)["state"] == "finished" and rlhp.evaluate(trained)["episodes"]
    assert rlhp.evaluate(trained / "earlier-1") == old_score


@pytest.mark.parametrize(("flags", "budget"), [((), 24), (("--labels", 12), 24), (("--labels", 15), 15)])
def test_the_new_agent_gets_labels_of_its_own_unless_a_new_budget_is_given(trained, flags, budget):
    given, said = live_labels(trained), inline("train", trained, "--env", "Timed-v0", *flags).stderr
    assert ("the label budget grows from 12 to 24" in said) == (budget == 24)
    succeeds("train", trained, "--env", "Timed-v0", *flags)
    assert len(now := live_labels(trained)) == budget == reported("status", trained)["label_budget"]
    assert now[:12] == given


def test_the_new_agent_does_not_repeat_the_old_ones_episodes_and_a_clip_that_does_is_known(trained):
    succeeds("train", trained, "--env", "Timed-v0")
    with RunFolder.open(trained).connect() as db:
        seeds = [clips.load_replay(db, clip).seed for (clip,) in sql(trained, "SELECT left_clip FROM preferences")]
        assert len(seeds) == 24 and not set(seeds[:12]) & set(seeds[12:])
        first = clips.answered(db)[0]
        again = clips.add_clip(db, clips.load_whole(db, first), round_number=0)
        assert clips.digest_of(db, again) == clips.digest_of(db, first)


def test_names_and_what_is_hidden_follow_their_numbers_and_a_new_number_is_read(trained):
    def settings():
        config = RunFolder.open(trained).read_config()
        return config.observation_names, config.reward.observations

    succeeds("explain", trained, "--set", 'observation_names=["level"]', "--set", "reward.observations=[0]")
    said = inline("train", trained, "--env", "Timed-v0", "--set", 'observation_names=["level"]').stderr
    assert "has 1 names" in said and "grows" not in said
    succeeds("train", trained, "--env", "Timed-v0")
    assert settings() == (["obs[0]", "level"], None)
    succeeds(
        "explain", trained, "--set", 'observation_names=["time", "level"]', "--set", 'reward.observations=["level"]'
    )
    succeeds("train", trained, "--env", "Flagged-v0", "--labeler", "none")
    assert settings() == (["level", "obs[1]", "time"], [0, 1])


def test_going_back_gives_the_first_clips_and_copies_still_know_the_labels(trained, tmp_path):
    before = labelled_clips(trained)
    succeeds("push", trained, tmp_path / "copy")
    succeeds("train", trained, "--env", "Timed-v0")
    succeeds("push", trained, tmp_path / "copy")
    succeeds("export", trained, tmp_path / "export")
    assert "and 0 labels" in succeeds("import", trained, tmp_path / "export")
    succeeds("train", trained, "--env", "toys:Lamp-v0")
    for old, new in zip(before, labelled_clips(trained)[:12], strict=True):
        assert np.array_equal(old.observations, new.observations)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ("Faster-v0", "come out otherwise"),
        ("Squared-v0", "come out otherwise"),
        ("Pendulum-v1", "its actions are others"),
    ],
)
def test_where_it_cannot_be_done_nothing_is_changed(trained, env, reason):
    before = dump(trained), sorted(path.name for path in trained.rglob("[!.]*")), (trained / "config.toml").read_text()
    said = refusal(inline("train", trained, "--env", env))
    assert reason in said and "Nothing was changed" in said
    assert before == (
        dump(trained),
        sorted(path.name for path in trained.rglob("[!.]*")),
        (trained / "config.toml").read_text(),
    )


def test_clips_without_seeds_cannot_be_replayed(trained, tmp_path):
    succeeds("export", trained, tmp_path / "export")
    succeeds("import", tmp_path / "other", tmp_path / "export")
    assert "no seed to replay" in refusal(inline("train", tmp_path / "other", "--env", "Timed-v0", "--labeler", "none"))


def test_a_crash_before_the_old_checkpoints_are_gone_loses_nothing(trained, monkeypatch):
    given = live_labels(trained)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(replaying, "remove_stale_checkpoints", lambda *_: 1 / 0)
        rlhp.train(trained, rlhp.Config(env="Timed-v0"))
    succeeds("train", trained, "--env", "Timed-v0")
    assert live_labels(trained)[:12] == given and rlhp.evaluate(trained)["episodes"]
