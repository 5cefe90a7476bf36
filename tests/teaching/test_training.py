"""The loop, through the Python API."""

import itertools

import numpy as np
import pytest
import torch
from helpers import QUICK_FLAGS, brighter, command, inline, live_labels, quick, refusal, reported, sql, stored_clip

import rlhp
from rlhp.types import Quit

LEVELS = np.linspace(0.2, 0.8, 7, dtype=np.float32)[:, None]


def rewards(source):
    return rlhp.load_reward(source).predict(LEVELS, np.ones(7, int), LEVELS)


def test_the_defaults_stand_the_pendulum_up_with_thirty_labels(run):
    rlhp.train(run, rlhp.Config(env="Pendulum-v1", labeler="synthetic", labels=30, steps=100_000, seed=100))
    assert rlhp.evaluate(run, episodes=50)["mean_return"] > -250


def test_a_synthetic_run_spends_its_budgets_and_films_nothing(run):
    flags = "--env", "toys:Blind-v0", "--labeler", "synthetic", "--labels", 12, "--steps", 2048
    assert inline("train", run, *flags, *QUICK_FLAGS).returncode == 0
    status = reported("status", run)
    expected = {"state": "finished", "labels": 12, "skips": 0, "pending": 0, "steps": 2048}
    assert {key: status[key] for key in expected} == expected
    assert status["accuracy"] > 0.5
    assert {labeler for _, labeler, _ in live_labels(run)} == {"synthetic"}
    assert not list(run.rglob("*.mp4"))
    assert set(reported("evaluate", run, "--episodes", 3)) == {"mean_return", "std_return", "episodes", "success_rate"}


def test_json_output_is_not_mixed_with_what_an_environment_prints(run):
    rlhp.train(run, quick(env="toys:Talkative-v0", steps=256), gatherer=brighter)
    result = command("evaluate", run, "--json")
    assert result.stdout.startswith("{") and "hello" in result.stderr and "hello" not in result.stdout


def test_the_environments_reward_changes_nothing_that_is_learned(tmp_path):
    runs = [
        rlhp.train(
            tmp_path / name,
            quick(env=lambda pay=pay: __import__("toys").Lamp(pay=pay), episode_steps=40),
            gatherer=brighter,
        )
        for name, pay in (("a", 1.0), ("b", -50.0), ("c", float("nan")))
    ]
    assert np.all(np.diff(rewards(runs[0])) > 0)
    for other in runs[1:]:
        np.testing.assert_array_equal(rewards(runs[0]), rewards(other))
        torch.testing.assert_close(*(rlhp.load_policy(one).state_dict() for one in (runs[0], other)), rtol=0, atol=0)


def test_clips_never_cross_a_reset_and_hold_the_executed_actions(run):
    rlhp.train(run, quick(env="toys:Fuse-v0", labels=30), gatherer=brighter)
    clips = [stored_clip(run, clip) for pair in sql(run, "SELECT left_clip, right_clip FROM queries") for clip in pair]
    assert any(clip.terminated for clip in clips)
    for clip in clips:
        levels = (clip.observations[:, 0] * 255).round()
        assert np.abs(np.diff(levels) - 4 * (clip.actions - 1)).max() <= 2
        assert clip.terminated == (not 40 < levels[-1] < 215)
        assert len(clip) == 12 or clip.terminated


def test_stored_continuous_actions_are_the_clipped_ones(run):
    rlhp.train(run, quick(env="Pendulum-v1", labeler="synthetic", ppo={"log_std_init": 1.0}))
    assert max(abs(stored_clip(run, clip).actions).max() for (clip,) in sql(run, "SELECT id FROM clips")) == 2


def test_skips_are_replaced_and_ties_train_as_a_half(run):
    answers = itertools.cycle(["skip", "tie", "left"])
    status = rlhp.train(run, quick(), gatherer=lambda *_: next(answers)).status()
    assert (status["labels"], status["skips"]) == (10, 5)
    assert [row["p_left"] for row in rlhp.open_run(run).preferences()] == [0.5, 1] * 5


def test_a_run_resumes_with_larger_budgets_and_keeps_its_other_settings(run):
    before = rlhp.train(run, quick(seed=5), gatherer=brighter).preferences()
    after = rlhp.train(run, rlhp.Config(labels=16, steps=4096), gatherer=brighter)
    assert after.preferences()[:10] == before and after.config.seed == 5
    assert (after.status()["labels"], after.status()["steps"]) == (16, 4096)
    assert rlhp.train(run, gatherer=brighter).rounds() == after.rounds()
    assert len(list(run.glob("checkpoints/*[0-9].safetensors"))) == 3


def test_labeler_none_trains_from_the_stored_labels_alone(run):
    given = itertools.count()

    def tiring(left, right):
        if next(given) == 4:
            raise Quit
        return brighter(left, right)

    assert rlhp.train(run, quick(labels=40), gatherer=tiring).status()["state"] == "stopped"
    assert inline("train", run, "--labeler", "none").returncode == 0
    status = reported("status", run)
    assert (status["state"], status["labels"], status["steps"]) == ("finished", 4, 2048)
    assert rewards(run)[-1] > rewards(run)[0]


def test_a_gatherers_bad_answer_or_error_loses_no_label(run):
    answers = iter(["left", "right", 1])
    with pytest.raises(rlhp.RlhpError, match=r"answered 1\. It must return one of 'left'"):
        rlhp.train(run, quick(), gatherer=lambda *_: next(answers))
    status = rlhp.open_run(run).status()
    assert (status["state"], status["labels"]) == ("failed", 2)


def test_a_policy_and_a_reward_take_raw_observations_in_any_batch(run):
    rlhp.train(run, quick(), gatherer=brighter)
    policy, reward = rlhp.load_policy(run), rlhp.load_reward(run)
    assert policy.predict(LEVELS, deterministic=True)[0].tolist() == [
        policy.predict(one, deterministic=True)[0] for one in LEVELS
    ]
    with pytest.raises(rlhp.RlhpError, match=r"shape \(1,\), but must be a batch of shape \(N, 1\)"):
        reward.predict(LEVELS[0], [1], LEVELS[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "Pendulm-v1"], "Did you mean 'Pendulum-v1'?"),
        (["--env", "nowhere:Thing-v0"], "no module 'nowhere'"),
        (["--env", "toys:Blind-v0", "--port", 0], "cannot be filmed"),
        (["--env", "Pendulum-v1", "--labeler", "none"], "no labels to train from"),
        (["--env", "Pendulum-v1", "--labeler", "human"], "'browser', 'synthetic' or 'none'"),
        ([], "There is no run at"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_leaves_nothing(run, arguments, message):
    assert message in refusal(inline("train", run, *arguments))
    assert not run.exists()


@pytest.mark.parametrize("name", ["status", "label", "evaluate", "train"])
def test_a_folder_that_is_not_a_run_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / "thesis.tex").touch()
    assert "is not a" in refusal(inline(name, tmp_path, *["--env", "Pendulum-v1"] * (name == "train")))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_likely_slips_on_resuming_are_pointed_out(run):
    rlhp.train(run, quick(steps=512), gatherer=brighter)
    assert "already trained for 512 steps" in refusal(inline("train", run, "--steps", 100))
    said = inline("train", run, "--labeler", "synthetic", "--labels", 11, "--set", "env_kwargs.pay=0").stderr
    assert all(
        text in said for text in ("paid only 0", "join other labelers", "another env_kwargs", "512/512 steps] Start")
    )


def test_while_answers_are_ties_it_explores_and_does_not_train(run):
    def weights():
        return rlhp.load_policy(run).action_net.weight

    rlhp.train(
        run, quick(labels=40, steps=4096, queries={"rounds": 16}), gatherer=lambda *_: "tie", callback=stop_soon()
    )
    untrained = weights()
    rlhp.train(run, gatherer=lambda *_: "tie", callback=stop_soon())
    assert torch.equal(weights(), untrained)
    rlhp.train(run, gatherer=brighter)
    assert not torch.equal(weights(), untrained)


def stop_soon():
    calls = itertools.count()
    return lambda *_: next(calls) < 200


@pytest.mark.parametrize(("kind", "choice"), [("skipping", "skip"), ("tying", "tie")])
def test_a_teachers_thresholds_fire_on_chosen_pairs_with_negative_rewards(run, kind, choice):
    rlhp.train(run, quick(env="Pendulum-v1", labeler="synthetic", labels=60, teacher={"kind": kind}))
    assert 0 < [given for _, _, given in live_labels(run)].count(choice) < 30
