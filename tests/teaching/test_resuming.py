"""Coming back to a run: whatever was changed takes effect, or is refused with the reason."""

import shutil
import signal
import time
from unittest import mock

import numpy as np
import pytest
import toys
from helpers import (
    QUICK_FLAGS,
    Running,
    brighter,
    inline,
    live_labels,
    quick,
    refusal,
    reported,
    slow,
    sql,
    succeeds,
    until,
)

import rlhp
from rlhp.config.merging import merge, nested
from rlhp.config.schema import keys
from rlhp.filming.renderer import Renderer
from rlhp.runs import settings
from rlhp.storage import labels, review, team
from rlhp.storage.folder import RunFolder

MORE = {"labels": 12, "steps": 1536}
APPLIED = {
    "env": "gymnasium.envs.classic_control:PendulumEnv",
    "env_kwargs": {"g": 5},
    "wrappers": [{"class": "RescaleAction", "min_action": -1, "max_action": 1}],
    "episode_steps": 50,
    "labeler": "none",
    "labels": 13,
    "steps": 2048,
    "ppo.n_envs": 2,
    "ppo.n_steps": 32,
    "ppo.batch_size": 64,
    "ppo.n_epochs": 3,
    "ppo.learning_rate": 1e-2,
    "ppo.gamma": 0.5,
    "ppo.gae_lambda": 0.5,
    "ppo.clip_range": 1e-4,
    "ppo.target_kl": 1e-12,
    "ppo.ent_coef": 0.5,
    "ppo.log_std_init": 1.5,
    "ppo.stagger": False,
    "ppo.rewind": False,
    "reward.ard": False,
    "reward.kind": "mlp",
    "reward.members": 2,
    "reward.hidden": 8,
    "reward.max_terms": 0,
    "reward.mistake_rate": 0.3,
    "reward.observations": [2],
    "queries.front_load": False,
    "queries.rounds": 1,
    "queries.candidates": 2,
    "queries.selector": "random",
    "video.seconds": 0.5,
    "video.fps": 10,
    "teacher.kind": "random",
    "teacher.rate": 0.9,
}
REFUSED = {
    "algorithm": ("expert", "trained with algorithm = preferences"),
    "agent": ("<DQN>", "Pass it again"),
    "seed": (1, "trained with seed = 0"),
    "demos": ("a.npz", "already trained without demonstrations"),
    "expert": ("b", "already trained without demonstrations"),
    "ppo.net_arch": ([8], r"trained with ppo.net_arch = \[64, 64\]"),
    "ppo.activation": ("tanh", "trained with ppo.activation = relu"),
    "ppo.device": ("cuda:99", "no such device"),
    "queries.explore": (0.3, "past its start"),
    "queries.warm_start": (False, "past its start"),
    "imitation.pairs": (3, "past its start"),
    "imitation.drop_time_feature": (True, "past its start"),
}
SAME_RESULT = ("subprocesses",)  # test_subprocesses.py
FOR_PEOPLE = ("task", "queries.second_opinion", "video.quality", "video.timeout")
OF_THE_REWARD = ("observation_names", "reward.off", "reward.terms", "reward.keep_task")  # each has tests of its own


def outcome(run):
    weights = [tensor.tolist() for tensor in rlhp.load_policy(run).state_dict().values()]
    return weights, live_labels(run), sql(run, "SELECT digest FROM clips")


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """A finished run, and what comes of resuming it with larger budgets alone."""
    first = tmp_path_factory.mktemp("pendulum") / "run"
    rlhp.train(first, quick(env="Pendulum-v1", labeler="synthetic", labels=6, steps=512, teacher={"kind": "mistaken"}))
    plain = [outcome(rlhp.train(shutil.copytree(first, first.with_name(name)), rlhp.Config(**MORE))) for name in "ab"]
    assert plain[0] == plain[1]
    return first, plain[0]


def test_every_setting_is_in_one_of_the_tests_below():
    here = [key for key, _ in keys() if not key.startswith(("sac.", "dataset.", "study."))]  # those have their own
    assert sorted([*APPLIED, *REFUSED, *SAME_RESULT, *FOR_PEOPLE, *OF_THE_REWARD]) == sorted(here)


@pytest.mark.parametrize("key", [slow(key) if place % 2 else key for place, key in enumerate(APPLIED)])
def test_a_setting_changes_what_comes_of_resuming(pendulum, run, key):
    first, plain = pendulum
    rlhp.train(shutil.copytree(first, run), rlhp.Config(**merge(MORE, nested(key, APPLIED[key]))))
    assert outcome(run) != plain


@pytest.mark.parametrize("key", REFUSED)
@pytest.mark.parametrize("where", ["command", "file"])
def test_a_setting_that_cannot_apply_is_refused_with_the_reason(pendulum, run, key, where):
    (value, reason), before = REFUSED[key], outcome(shutil.copytree(pendulum[0], run))
    if where == "file":
        RunFolder.open(run).change_config(nested(key, value))
    with pytest.raises(rlhp.RlhpError, match=reason):
        rlhp.train(run, rlhp.Config(steps=1024, **nested(key, value) if where == "command" else {}))
    assert outcome(run) == before


@pytest.mark.slow
def test_the_settings_that_only_people_notice_reach_them(trained):
    class Gatherer:
        needs_video, tasks = True, set()

        def watch(self, progress):
            self.tasks.add(progress.task)

        def __call__(self, left, right):
            return "left"

    config = rlhp.Config(labels=13, steps=2304, task="New", video={"quality": "full", "timeout": 7})
    with mock.patch.object(Renderer, "__init__", autospec=True, side_effect=Renderer.__init__) as made:
        rlhp.train(trained, config, gatherer=Gatherer())
    video = made.call_args.args[1].video
    assert (Gatherer.tasks, video.quality, video.timeout) == ({"New"}, "full", 7)
    flags = "--labeler", "browser", "--labels", 30, "--set", "queries.second_opinion=1", "--port", 0
    with Running("train", trained, *flags):
        assert set(until(lambda: sql(trained, "SELECT wanted FROM queries WHERE answers = 0"))) == {(2,)}


def test_a_setting_that_nothing_left_to_do_uses_is_pointed_out(trained, tmp_path):
    said = inline("train", trained, "--set", "video.seconds=1", "--set", "queries.rounds=9").stderr
    assert "video.seconds is stored for the next pairs" in said and "queries.rounds is stored for the next" in said
    assert "falls from 12 to 6" in inline("train", trained, "--labels", 6).stderr
    assert "add: --labeler browser" in inline("train", trained, "--labeler", "none", "--labels", 20).stderr
    succeeds("expert", expert := tmp_path / "expert", "--env", "toys:Lamp-v0", "--steps", 256, *QUICK_FLAGS)
    assert "no use for reward.hidden" in refusal(inline("train", expert, "--set", "reward.hidden=3"))


def falling(left, right):
    return rlhp.SyntheticGatherer()(right, left)


falling.name = "Bo"


@pytest.fixture(scope="module")
def fallen(tmp_path_factory):
    """A finished run of an agent that has been taught to drop CartPole's pole."""
    config = rlhp.Config(env="CartPole-v1", labels=16, steps=24_576, seed=100)
    run = rlhp.train(tmp_path_factory.mktemp("fallen") / "run", config, gatherer=falling)
    assert rlhp.evaluate(run)["mean_return"] < 15
    return run.path


@pytest.mark.slow
def test_more_labels_alone_lead_to_an_agent_that_has_learned_from_them(run):
    rlhp.train(run, rlhp.Config(env="CartPole-v1", labels=4, steps=24_576, seed=100), gatherer=lambda *_: "tie")
    before = rlhp.evaluate(run)["mean_return"]
    said = inline("train", run, "--labeler", "synthetic", "--labels", 24).stderr
    assert "The step budget grows from 24,576 to 45,056" in said and "Finished: 24 labels and 45,056 steps" in said
    assert rlhp.evaluate(run)["mean_return"] > max(2 * before, 100)
    again = inline("train", run, "--labels", 24, "--steps", 24_576)
    assert "Finished: 24 labels and 45,056 steps" in again.stderr and "Warning" not in again.stderr
    assert rlhp.train(run, rlhp.Config(labels=25)).status()["steps"] == 45_056 + 24_576 / 4


@pytest.mark.parametrize("change", ["correct", slow("leave out")])
def test_changed_labels_on_a_finished_run_lead_to_an_agent_that_has_learned_from_them(fallen, run, change):
    with RunFolder.open(shutil.copytree(fallen, run)).connect() as db:
        for label, choice in sql(run, "SELECT id, choice FROM labels") if change == "correct" else ():
            review.revise(db, label, {"left": "right", "right": "left"}.get(choice, "skip"), by="owner", owner=True)
        team.set_excluded(db, "Bo", change == "leave out")
    status = reported("status", run)
    assert status["state"] == "stopped" and "out of date" in status["message"] and f"train {run}" in status["message"]
    if change == "leave out":
        assert status["labels"] == 0
        with pytest.raises(rlhp.RlhpError, match="Bo is left out of training"):
            rlhp.train(run, gatherer=falling)
        assert "no labels to train from" in refusal(inline("train", run, "--labeler", "none"))
    status = rlhp.train(run, gatherer=rlhp.SyntheticGatherer()).status()
    assert (status["state"], status["labels"], status["steps"]) == ("finished", 16, 2 * 24_576)
    assert rlhp.evaluate(run)["mean_return"] > 60


def test_pairs_that_were_answered_before_a_stop_are_not_asked_again(run):
    seen = []

    def tiring(left, right):
        if len(live_labels(run)) % 3 == 2 and seen[-1]:
            seen.append(None)
            raise rlhp.Quit
        seen.append(frozenset(clip.observations.tobytes() for clip in (left, right)))
        return brighter(left, right)

    for _ in range(4):
        rlhp.train(run, quick(labels=100), gatherer=tiring)
    assert len(set(filter(None, seen))) == len(live_labels(run)) == 11


def test_a_change_that_is_undone_leaves_a_run_finished(trained):
    with RunFolder.open(trained).connect() as db:
        review.revise(db, 1, "tie", by="owner", owner=True)
        assert reported("status", trained)["state"] == "stopped"
        review.restore(db, 1, by="owner", owner=True)
        [(query, choice)] = sql(trained, "SELECT query_id, choice FROM labels WHERE id = 2")
        labels.retract(db, 2)
        labels.add_label(db, query, "Ada", choice)
    assert reported("status", trained)["state"] == "finished" and rlhp.train(trained).status()["steps"] == 2048


def test_a_run_of_format_1_that_only_refitted_its_last_labels_trains_on(trained):
    """Its last round has the new labels, and no more steps than the one before."""
    sql(trained, "DELETE FROM meta WHERE key = 'basis'")
    assert reported("status", trained)["state"] == "finished"
    last = "SELECT max(number) FROM rounds"
    sql(trained, f"UPDATE rounds SET steps = 2048, labels = 6, label_digest = '' WHERE number = ({last}) - 1")
    assert "out of date" in reported("status", trained)["message"]


@pytest.mark.parametrize("setting", ["reward.hidden=0", "ppo.learning_rate=0.01"])
def test_a_learning_setting_on_a_finished_run_is_applied(trained, setting):
    before = outcome(trained)
    assert f"{setting.partition('=')[0]} has changed" in inline("train", trained, "--set", setting).stderr
    levels = np.float32([[0.2], [0.5], [0.8]])
    curvature = np.diff(rlhp.load_reward(trained).predict(levels, [1] * 3, levels), 2)[0]
    assert outcome(trained) != before and (abs(curvature) < 1e-5) == setting.startswith("reward")


def test_edits_outlive_the_command_that_started_the_run(run):
    command = "train", run, "--env", "toys:Lamp-v0", "--labeler", "synthetic", *QUICK_FLAGS
    command += "--task", "Old", "--labels", 4, "--steps", 512
    succeeds(*command)
    with (folder := RunFolder.open(run)).connect() as db:
        settings.edit(folder, db, {"task": "New", "labels": 6, "steps": 1024})
        with pytest.raises(rlhp.RlhpError, match="already trained for 512"):
            settings.edit(folder, db, {"steps": 256})

    def stored():
        return (config := folder.read_config()).task, config.labels, config.steps

    for _ in range(2):
        result = inline(*command)
        assert result.returncode == 0 and "labels stays 6" in result.stderr and stored() == ("New", 6, 1024)
    succeeds(*command, "--steps", 1280)
    assert stored() == ("New", 6, 1280) and reported("status", run)["steps"] == 1280
    succeeds("train", run, "--task", "Old")
    assert stored() == ("Old", 6, 1280)


def test_env_kwargs_given_whole_replace_the_stored_ones_and_one_key_joins_them(run, tmp_path):
    rlhp.train(run, quick(env="toys:Fragile-v0", env_kwargs={"switch": "a"}, steps=256), gatherer=brighter)

    def after(*flags):
        succeeds("train", run, "--labeler", "none", *flags)
        return rlhp.open_run(run).config.env_kwargs

    assert after("--set", "env_kwargs.render_mode=rgb_array") == {"switch": "a", "render_mode": "rgb_array"}
    (tmp_path / "a.toml").write_text("env_kwargs = { switch = 'b' }")
    assert after("--config", tmp_path / "a.toml") == {"switch": "b"}
    assert after("--set", "env_kwargs={}") == {}
    assert after("--set", "env_kwargs={switch='c'}") == {"switch": "c"}
    assert rlhp.train(run, rlhp.Config(env_kwargs={})).config.env_kwargs == {}


def edited_lamp(*, speed=1, wall=256, features=1):
    class Lamp(toys.Lamp):
        def __init__(self, render_mode=None):
            super().__init__(render_mode)
            self.observation_space = type(self.observation_space)(0, 1, (features,))

        def step(self, action):
            self.level += (speed - 1) * 4 * (int(action) - 1)
            _, *rest = super().step(action)
            self.level = min(self.level, wall)
            return self.observe(), *rest

        def observe(self):
            return super().observe().repeat(features)

    return quick(env=Lamp, episode_steps=40, labels=20)


def test_an_environment_that_was_edited_is_noticed_and_each_way_forward_works(run, tmp_path, caplog):
    before = rlhp.train(run, edited_lamp(), gatherer=brighter).rounds()
    caplog.clear()
    assert rlhp.train(run, edited_lamp(), gatherer=brighter).rounds() == before and not caplog.text
    with pytest.raises(rlhp.RlhpError, match=rf"(?s)behaves differently.*new run's folder.*rlhp import NEW_RUN {run}"):
        rlhp.train(run, edited_lamp(speed=2), gatherer=brighter)
    with pytest.raises(rlhp.RlhpError, match=r"(?s)Box\(2,\).*cannot be carried over.*give a new run's folder"):
        rlhp.train(run, edited_lamp(features=2, speed=2), gatherer=brighter)
    rlhp.train(run, edited_lamp(wall=230), gatherer=brighter)
    assert "behaves differently" in caplog.text and rlhp.open_run(run).rounds() == before

    succeeds("import", new := tmp_path / "new", run)
    for _ in range(2):
        assert rlhp.train(new, edited_lamp(speed=2), gatherer=brighter).status()["state"] == "finished"
    assert [row[1:] for row in live_labels(new)] == [row[1:] for row in live_labels(run)]

    renamed = rlhp.Config(env=type("FastLamp", (edited_lamp(speed=2).env,), {}))
    for _ in range(2):
        assert rlhp.train(run, renamed, gatherer=brighter).status()["steps"] == 3072


def test_the_same_environment_under_another_name_is_no_change(trained, caplog):
    assert rlhp.train(trained, rlhp.Config(env=lambda: toys.gym.make("Lamp-v0"))).status()["steps"] == 2048
    assert not caplog.text


@pytest.mark.parametrize(
    ("share", "budget", "explored"),
    [(0.1, 20_000, 2000), (0.3, 20_000, 6000), (0.5, 20_000, 10_000), (None, 20_000, 800), (None, 10**9, 1536)],
)
def test_exploring_takes_the_share_that_it_is_given_and_by_default_never_long(run, share, budget, explored):
    class Gatherer:
        def watch(self, progress):
            self.steps = progress.steps

        def __call__(self, left, right):
            raise rlhp.Quit

    rlhp.train(run, quick(steps=budget, queries={"explore": share}), gatherer=(gatherer := Gatherer()))
    assert gatherer.steps == explored


@pytest.mark.parametrize(("explore", "doing"), [(0.5, "exploring"), slow(0, "training")])
def test_sigterm_is_prompt_in_a_slow_environment(run, explore, doing):
    flags = "--env", "toys:Slow-v0", "--labeler", "synthetic", "--labels", 4, "--set", f"queries.explore={explore}"
    with Running(
        "train", run, *flags, "--set", "ppo.n_steps=1024", "--set", "video.seconds=5", "--steps", 10**6
    ) as trainer:
        said = "SELECT 1 FROM heartbeat WHERE activity = ?"
        until(lambda: (run / "run.db").exists() and sql(run, said, doing))
        time.sleep(0.5)
        trainer.process.send_signal(signal.SIGTERM)
        assert trainer.process.wait(8) == 130  # the stretch under way would take 30 s or more


@pytest.mark.parametrize(
    ("settings_", "advice"),
    [
        (["ppo.n_steps=1000000000"], "GB. Lower ppo.n_steps"),
        (["reward.members=64", "reward.hidden=2048"], "Lower reward.members"),
        (["reward.members=32", "reward.hidden=2048", "labels=5000"], "GB. Lower labels, reward.members"),
    ],
)
def test_settings_that_do_not_fit_in_memory_get_a_message(run, settings_, advice):
    with mock.patch("psutil.virtual_memory", return_value=mock.Mock(total=16 * 10**9)):
        flags = (f"--set={one}" for one in settings_)
        message = refusal(inline("train", run, "--env", "toys:Lamp-v0", "--labeler", "synthetic", *flags))
    assert advice in message and not run.exists()


def test_an_interrupt_says_in_one_line_that_the_answers_are_safe(run):
    def interrupted(left, right):
        if live_labels(run):
            raise KeyboardInterrupt
        return "left"

    with pytest.raises(KeyboardInterrupt) as raised:
        rlhp.train(run, quick(), gatherer=interrupted)
    [line] = raised.value._render_traceback_()
    assert "Every answer is safe" in line and reported("status", run)["labels"] == 1
