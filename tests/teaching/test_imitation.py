"""BC, GAIL, a head start from demonstrations, and Stable-Baselines3's callbacks."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import QUICK_FLAGS, inline, live_labels, quick, refusal, reported, save_episodes, succeeds
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor

import rlhp

LAMP = "--env", "toys:Lamp-v0", *QUICK_FLAGS


@pytest.mark.parametrize("algorithm", ["bc", "gail"])
def test_imitation_learns_and_resumes_without_its_file(run, tmp_path, lamp_demos, algorithm):
    demos = shutil.copy(lamp_demos, tmp_path)
    succeeds("imitate", run, *LAMP, "--demos", demos, "--algorithm", algorithm, "--steps", 2048)
    (tmp_path / lamp_demos.name).unlink()
    succeeds("imitate", run, "--steps", 4096)
    status = reported("status", run)
    assert (status["state"], status["steps"], status["labels"]) == ("finished", 4096, 0)
    assert reported("evaluate", run)["mean_return"] > 30  # random actions get 20
    assert ("reward.safetensors" in succeeds("export", run, tmp_path / "out")) == (algorithm == "gail")
    assert str(tmp_path) not in (tmp_path / "out" / "config.toml").read_text()
    assert f"--expert {run}" in refusal(inline("train", run, "--labels", 5))
    other = save_episodes(tmp_path / "other.npz", features=1)
    shutil.copy(other, demos)
    assert "has changed" in inline("imitate", run).stderr
    assert "already trained from other demonstrations" in refusal(inline("imitate", run, "--demos", other))


@pytest.mark.parametrize("pay", [1, -1], ids=["stays alive", "ends early"])
@pytest.mark.slow
def test_gail_follows_the_demonstrator_on_whether_to_end_an_episode(tmp_path, pay):
    """Fuse pays `pay` a step, which the expert sees and GAIL does not."""
    settings = {"env": "toys:Fuse-v0", "env_kwargs": {"pay": pay}, "steps": 8192, "ppo": {"n_epochs": 6}}
    expert = rlhp.train(tmp_path / "expert", quick(algorithm="expert", **settings))
    succeeds("record", expert.path, tmp_path / "demos.npz", "--episodes", 20)
    pupil = rlhp.imitate(tmp_path / "gail", quick(**settings), demos=tmp_path / "demos.npz", algorithm="gail")
    shown, learned = (abs(rlhp.evaluate(one, episodes=32)["mean_return"]) for one in (expert, pupil))
    assert (shown > 27) == (pay > 0) and learned == pytest.approx(shown, abs=5)


def test_gail_never_sees_the_environments_reward(tmp_path, lamp_demos):
    runs = [
        rlhp.imitate(tmp_path / str(pay), quick(env_kwargs={"pay": pay}, steps=512), demos=lamp_demos, algorithm="gail")
        for pay in (1, -9)
    ]
    torch.testing.assert_close(*(rlhp.load_policy(run).state_dict() for run in runs), rtol=0, atol=0)


def test_imitating_needs_an_algorithm_and_demonstrations(run, lamp_demos):
    assert "--algorithm bc" in refusal(inline("imitate", run, *LAMP, "--demos", lamp_demos))
    assert "--demos FILE" in refusal(inline("imitate", run, *LAMP, "--algorithm", "bc"))
    with pytest.raises(rlhp.RlhpError, match="would never fire"):
        rlhp.imitate(run, quick(), demos=lamp_demos, algorithm="bc", callback=Counting())


def test_demonstrations_start_the_agent_and_their_pairs_are_nobodys_labels(run, lamp_demos):
    succeeds("train", run, *LAMP, "--demos", lamp_demos, "--labeler", "synthetic", "--labels", 3, "--steps", 256)
    status = reported("status", run)
    assert (status["labels"], status["automatic_pairs"], len(live_labels(run))) == (3, 32, 3)
    assert len(rlhp.open_run(run).preferences()) == 3 and rlhp.evaluate(run)["mean_return"] > 30


def test_one_of_our_own_runs_can_be_the_expert(trained, tmp_path):
    started = rlhp.train(tmp_path / "new", quick(expert=trained, labeler="none", steps=64))
    assert rlhp.evaluate(started)["mean_return"] > 30


class Counting(BaseCallback):
    def __init__(self, stop_at=None):
        super().__init__()
        self.events, self.stop_at = [], stop_at

    def _on_training_start(self):
        self.events.append("start")

    def _on_step(self):
        self.events.append(self.num_timesteps)
        return self.num_timesteps != self.stop_at

    def _on_training_end(self):
        self.events.append("end")


@pytest.fixture(params=["preferences", "gail"])
def learn(request, run, lamp_demos):
    extra = {"demos": lamp_demos, "algorithm": "gail"} if request.param == "gail" else {"labeler": "synthetic"}
    return lambda callback, **settings: rlhp.train(run, quick(**extra, **settings), callback=callback)


@pytest.mark.parametrize("copies", [1, 4])
def test_callbacks_fire_at_exactly_their_frequency(learn, tmp_path, copies):
    """As in SB3, a frequency counts calls, and one call steps every copy. Rollouts here are 64 calls long."""
    counting, env = Counting(), Monitor(gym.make("toys:Lamp-v0"))
    saving = CheckpointCallback(50, str(tmp_path / "saves"))
    scoring = EvalCallback(env, eval_freq=70, n_eval_episodes=2, log_path=str(tmp_path), verbose=0)
    finished = learn([counting, saving, scoring], steps=600, ppo={"n_envs": copies})
    assert counting.events == ["start", *range(copies, 601, copies), "end"]
    saved = sorted(int(path.stem.split("_")[2]) for path in (tmp_path / "saves").iterdir())
    assert saved == list(range(50 * copies, 601, 50 * copies))
    assert scoring.evaluations_timesteps == list(range(70 * copies, 601, 70 * copies))
    assert np.ravel(scoring.evaluations_results) == pytest.approx(env.get_episode_rewards(), abs=1e-4)
    assert finished.status()["state"] == "finished"
    last = tmp_path / "saves" / "rl_model_600_steps.zip"
    levels = np.linspace(0, 1, 20, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(
        *(one.predict(levels, deterministic=True)[0] for one in (PPO.load(last), rlhp.load_policy(last)))
    )


def test_returning_false_stops_the_run_and_it_resumes(learn):
    stopping = Counting(stop_at=700)
    status = learn(stopping).status()
    assert stopping.events[-2:] == [700, "end"] and (status["state"], status["steps"]) == ("stopped", 700)
    assert learn(None).status()["state"] == "finished"
