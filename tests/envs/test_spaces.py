"""Spaces that Stable-Baselines3 does not take as they are, and environments that break their own."""

import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import odd_toys
import pytest
import stable_baselines3 as sb3
import torch
import toys
from gymnasium import spaces
from helpers import brighter, inline, quick, refusal, reported, save_episodes, succeeds
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy

import rlhp
from rlhp.agents.views import AgentView
from rlhp.config.files import parse_assignment
from rlhp.config.schema import RewardSettings
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import inspect_env
from rlhp.models.checkpoints import Checkpoint
from rlhp.rewards.kinds import make_reward

PLAY_WITHOUT_RLHP = """
import pickle, sys
sys.modules["rlhp"] = None
from stable_baselines3 import PPO
model, state = PPO.load(sys.argv[1]), None
for observation in pickle.load(sys.stdin.buffer):
    action, state = model.predict(observation, state, deterministic=True)
    print(action)
"""


def newest(run):
    return Checkpoint.read(max((run / "checkpoints").glob("0*")))


def test_nested_observations_and_shifted_categories_are_learned_and_used_as_they_come(run, tmp_path, caplog):
    seen = []

    def gatherer(left, right):
        seen.append(left)
        return "left" if left.observations["1"].mean() > right.observations["1"].mean() else "right"

    rlhp.train(run, quick(env="odd_toys:Nested", steps=6000, ppo={"gamma": 0.9, "n_epochs": 4}), gatherer=gatherer)
    assert caplog.text.count("The text in the observation '0/note' is left out") == 1
    assert set(seen[0].observations) == {"0/band", "1", "2"} and seen[0].observations["2"][:, 0, 0].min() >= 5
    assert set(np.concatenate([clip.actions for clip in seen])) == {-1, 0, 1}
    policy, reward = rlhp.load_policy(run), rlhp.load_reward(run)
    env = rlhp.LearnedReward(odd_toys.Nested(), reward)
    before, _ = env.reset(seed=3)
    action = policy.predict(before, deterministic=True)[0]
    assert action == 1
    after, paid, *_ = env.step(action)
    assert paid == reward.predict([before], [1], [after])[0]

    succeeds("record", run, demos := tmp_path / "demos.npz", "--episodes", 2)
    clone = rlhp.imitate(tmp_path / "clone", quick(env="odd_toys:Nested"), demos=demos, algorithm="bc")
    assert rlhp.load_policy(clone).predict(before, deterministic=True)[0] == 1


def test_an_off_policy_agent_is_relabelled_by_the_environments_own_values(run):
    made = []

    def agent(env):
        made.append(sb3.DQN("MultiInputPolicy", env, buffer_size=2000, policy_kwargs={"net_arch": [8]}))
        return made[-1]

    rlhp.train(run, quick(env="odd_toys:Nested", labeler="synthetic", steps=600), agent=agent)
    buffer = made[-1].replay_buffer
    before, after = (
        {
            "0/band": one["0/band"][:140, 0, 0] - 2,
            "1": one["1"][:140, 0],
            "2": one["2"][:140, 0, None] + np.array([5, 1]),
        }
        for one in (buffer.observations, buffer.next_observations)
    )
    expected = rlhp.load_reward(run).predict(before, buffer.actions[:140, 0, 0] - 1, after)
    assert buffer.rewards[:140, 0] == pytest.approx(expected, abs=1e-4) and np.ptp(expected) > 1
    assert rlhp.load_policy(run).predict((env := odd_toys.Nested()).reset()[0])[0] in env.action_space


def test_the_advice_for_a_part_of_no_fixed_size_works():
    space = spaces.Dict(head=spaces.Box(0, 1, (1,)), tail=spaces.Sequence(spaces.Discrete(2)))
    env = odd_toys.seeing(space, lambda level: {"head": np.float32([level / 255]), "tail": (1,) * (level % 3)})
    with pytest.raises(rlhp.RlhpError, match="Sequence space for its observation 'tail'") as refused:
        inspect_env(EnvFactory.of(quick(env=env)))
    advised = parse_assignment(str(refused.value).partition("--set ")[2].strip("'"))
    assert list(inspect_env(EnvFactory.of(quick(env=env, **advised))).observation_space) == ["head"]


@pytest.mark.parametrize(
    ("space", "observe", "message"),
    [
        (spaces.Box(0, 1, (1,), np.uint8), lambda level: np.float32([level / 256]), r"float32, with the value 0\.\d+"),
        (spaces.Box(0, 255, (1,), np.uint8), lambda level: [level + 256], "that uint8 cannot hold"),
        (spaces.Box(0, 255, (9, 9), np.uint8), lambda level: np.full((9, 9), level / 256), "that uint8 cannot hold"),
        (spaces.Box(0, 1, (9, 9), np.uint8), lambda _: np.full((9, 9), 255, np.uint8), "with the value 255"),
        (spaces.Discrete(255), lambda level: level, r"value 255, but its observation_space says Discrete\(255\)"),
        (spaces.Dict(a=spaces.MultiDiscrete([2, 2])), lambda _: {"a": [0, -1]}, "'a' with the value -1"),
        (spaces.Box(0, 1, (2,)), lambda _: np.zeros(3), r"of shape \(3,\)"),
        (spaces.Box(0, 1, ()), lambda _: "dim", "of dtype <U3"),
    ],
)
def test_values_that_do_not_fit_their_space_are_refused_before_anything_is_written(run, space, observe, message):
    with pytest.raises(rlhp.RlhpError, match=message):
        rlhp.train(run, quick(env=odd_toys.seeing(space, observe)), gatherer=brighter)
    assert not run.exists()


def test_harmless_departures_from_a_space_are_taken():
    grey = odd_toys.seeing(spaces.Box(0, 255, (9, 9), np.uint8), lambda level: np.full((9, 9), level / 2 + 1.25))
    assert inspect_env(EnvFactory.of(quick(env=grey))).beyond_bounds is None
    wide = odd_toys.seeing(spaces.Box(0, 1, (1,)), lambda _: [7])
    assert "the value 7, outside its bounds of 0 to 1" in inspect_env(EnvFactory.of(quick(env=wide))).beyond_bounds


def test_an_episode_that_was_cut_once_does_not_set_the_limit():
    class Cut(toys.Lamp):
        episodes = 0

        def step(self, action):
            self.episodes += self.time == 0
            return *super().step(action)[:2], self.time == 50, self.time == 45 and self.episodes == 3, {}

    assert [inspect_env(EnvFactory.of(quick(env=one))).episode_steps for one in (Cut, odd_toys.Short)] == [1000, 40]


def test_whole_number_actions_are_rounded(run, tmp_path):
    demos = save_episodes(tmp_path / "six.npz", features=1, acts=np.full((75, 1), 6))
    rlhp.imitate(run, quick(env="odd_toys:Notches", steps=20_000), demos=demos, algorithm="bc")
    succeeds("record", run, tmp_path / "clone.npz", "--episodes", 2)
    assert set(np.load(tmp_path / "clone.npz")["acts"].ravel()) == {6}
    assert rlhp.load_policy(run).predict(np.float32([0.5]), deterministic=True)[0].tolist() == [6]


@pytest.mark.parametrize("env", [odd_toys.Grid, odd_toys.GridInDict])
def test_a_grid_that_sb3_takes_for_an_image_is_standardised(run, env):
    rlhp.train(run, quick(env=env, labeler="synthetic", steps=1024))
    policy, grids = rlhp.load_policy(run), np.array([odd_toys.grid(level) for level in range(256)])
    inputs = policy.extract_features(policy.obs_to_tensor(grids if env is odd_toys.Grid else {"view": grids})[0])
    assert inputs.mean(0).abs().max() < 0.5 and 0.7 < inputs.std(0).max() < 1.5


@pytest.mark.parametrize("kind", ["random_features", "mlp"])
def test_an_image_is_scaled_by_its_own_bounds(kind):
    rewards, seen = [], []
    for bright in (1, 255):
        env_spaces = spaces.Box(0, bright, (10, 10, 4), np.uint8), spaces.Discrete(2)
        frames = np.array([odd_toys.bar(level, (10, 10, 4), bright) for level in range(0, 256, 32)])
        net = make_reward(env_spaces, RewardSettings(kind=kind), seed=0)
        steps = frames[:-1], np.zeros(7, int), frames[1:], np.zeros(7, bool), np.empty((7, 0))
        rewards.append(net.reward_function()(*steps) if kind == "mlp" else net.encoder.steps(*steps))
        seen.append(AgentView(*env_spaces, preprocess=True).observe(frames))
    assert np.allclose(*rewards, atol=1e-5) and np.ptp(rewards[0], axis=0).max() > 1e-4
    assert np.array_equal(*seen) and seen[0].max() == 255


def test_stacks_are_the_same_step_by_step_as_for_a_whole_episode():
    view = AgentView(odd_toys.Screen().observation_space, spaces.Discrete(2), preprocess=True)
    frames = np.array([odd_toys.bar(level) for level in (10, 90, 170, 250, 40)])
    stacks = [view.observe(frames[:1])]
    for step in range(1, 5):
        stacks.append(view.observe(frames[step : step + 1], stacks[-1], starting=step == 4))
    assert view.spaces[0].shape == (9, 60, 50) and view.spaces[0].contains(stacks[0][0])
    assert np.array_equal(np.concatenate(stacks[:4]), view.observe_episode(frames[:4]))
    heights = [(stack[0, ::3, :, 0] > 0).sum(1).tolist() for stack in stacks]
    assert heights[3] == [22, 40, 59] and heights[4] == [10, 10, 10]


def test_large_frames_are_shrunk_for_the_agent_alone(run, tmp_path):
    class Scoring(BaseCallback):
        def _on_step(self):
            return True

        def _on_training_end(self):
            assert self.model.rollout_buffer.obs_shape == (9, 60, 50)
            self.score = evaluate_policy(self.model, gym.wrappers.TimeLimit(odd_toys.Screen(), 40), 1, warn=False)[0]

    def gatherer(left, right):
        assert left.observations.shape[1:] == (120, 100, 3)
        return brighter(left, right)

    callbacks = [Scoring(), CheckpointCallback(64, str(tmp_path / "saved"))]
    rlhp.train(run, quick(env=odd_toys.Screen, steps=256, labels=4), gatherer=gatherer, callback=callbacks)
    assert callbacks[0].score > 0
    [saved] = (tmp_path / "saved").iterdir()
    assert rlhp.evaluate(saved, env=odd_toys.Screen, episodes=1)["mean_return"] > 0


LONE = odd_toys.seeing(spaces.Box(-1, 1, ()), lambda level: np.float32(level / 128 - 1))
LONE_IN_DICT = odd_toys.seeing(spaces.Dict(a=spaces.Box(0, 1, ())), lambda level: {"a": np.float32(level / 255)})


@pytest.mark.parametrize("env", [odd_toys.Screen, odd_toys.GridInDict, odd_toys.Nested, LONE, LONE_IN_DICT])
@pytest.mark.slow
def test_an_export_takes_the_environments_own_observations_without_rlhp(run, tmp_path, env):
    rlhp.train(run, quick(env=env, labeler="synthetic", steps=128, labels=2))
    saved = newest(run)
    weight = saved.tensors["policy/action_net.weight"].normal_(generator=torch.Generator().manual_seed(2))
    weight -= weight.mean(1, keepdim=True)  # so that the actions vary
    saved.write(max((run / "checkpoints").glob("0*")))
    succeeds("export", run, export := tmp_path / "export")
    observations = [env().reset(seed=seed)[0] for seed in range(12)]
    played = []
    for policy in (rlhp.load_policy(run), rlhp.load_policy(export / "policy_sb3.zip")):
        state, actions = None, []
        for observation in observations:
            action, state = policy.predict(observation, state, deterministic=True)
            actions.append(int(action))
        played.append(actions)
    command = [sys.executable, "-c", PLAY_WITHOUT_RLHP, export / "policy_sb3.zip"]
    result = subprocess.run(command, input=pickle.dumps(observations), capture_output=True)
    assert list(map(int, result.stdout.split())) == played[0] == played[1], result.stderr
    assert len(set(played[0])) > 1


def test_sampled_actions_and_the_success_rate(trained, tmp_path):
    plain, sampled = (reported("evaluate", trained, *flags) for flags in ((), ("--stochastic",)))
    assert plain["success_rate"] is None and plain["mean_return"] != sampled["mean_return"]
    assert sampled == reported("evaluate", trained, "--stochastic")

    class Marked(odd_toys.Short):
        def step(self, action):
            return *super().step(action)[:4], {self.key: self.time == self.moment and self.lucky}

        def reset(self, *, seed=None, options=None):
            self.lucky = seed % 4 == 0
            return super().reset(seed=seed)

    def rate(key, moment):
        env = type("Marked", (Marked,), {"key": key, "moment": moment})
        return rlhp.evaluate(trained, env=env, episodes=20)["success_rate"]

    assert [rate("success", 5), rate("is_success", 5), rate("is_success", 40)] == [0.25, 0, 0.25]


def test_a_failure_says_where_it_was_raised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["import toys", "class Mute(toys.Lamp):", "    def __init__(self):", "        raise AssertionError"]
    (tmp_path / "mute.py").write_text("\n".join(lines))
    message = refusal(inline("check", "--env", "mute:Mute"))
    assert f"AssertionError\nRaised in __init__, at {tmp_path / 'mute.py'}:4" in message


def test_a_report_has_the_success_rate_only_where_there_is_one(trained, tmp_path):
    rlhp.train(run := tmp_path / "goal", quick(env="odd_toys:Goal", labeler="synthetic", steps=256, labels=2))
    saved = newest(run)
    saved.tensors[
        "policy/action_net.weight"
    ].zero_()  # all actions are about as likely, and one is always the likeliest
    saved.write(max((run / "checkpoints").glob("0*")))
    plain, sampled = (succeeds("report", run, *flags) for flags in ((), ("--stochastic",)))
    assert "Success" in plain and "| 0% " in plain and "| 100% " in sampled
    assert "Success" not in succeeds("report", trained, "--plot", run / "other.png")


class Switches(odd_toys.Short):
    def __init__(self, render_mode=None, shape=(4,)):
        super().__init__(render_mode)
        self.action_space = spaces.MultiBinary(shape)

    def step(self, action):
        assert self.action_space.contains(action), action
        return super().step(int(action.ravel()[:2].sum()))


@pytest.mark.parametrize("shape", [[4], [2, 3]])
def test_switches_of_any_shape_train(run, tmp_path, shape):
    config = quick(env="test_spaces:Switches", env_kwargs={"shape": shape}, labeler="synthetic", steps=512)
    env = Switches(shape=shape)
    assert rlhp.load_policy(rlhp.train(run, config)).predict(env.reset()[0])[0] in env.action_space
    succeeds("record", run, demos := tmp_path / "demos.npz", "--episodes", 1)
    rlhp.imitate(
        tmp_path / "clone", quick(env=config.env, env_kwargs=config.env_kwargs, steps=64), demos=demos, algorithm="bc"
    )


@pytest.mark.parametrize("env", [odd_toys.Screen, odd_toys.Nested])
def test_the_card_says_how_to_train_the_zip_further_in_sb3(run, tmp_path, monkeypatch, env):
    rlhp.train(run, quick(env=env, labels=2, steps=64, ppo={"n_envs": 1}), gatherer=lambda *_: "left")
    succeeds("export", run, tmp_path / "export"), monkeypatch.chdir(tmp_path / "export")
    advice = (tmp_path / "export" / "README.md").read_text().partition("```python")[2].partition("```")[0]
    exec(advice, names := {"PPO": sb3.PPO, "env": env()})
    model, wrapped = names["model"], names["env"]
    seen = wrapped.reset(seed=1)[0]
    assert seen in wrapped.observation_space
    with torch.no_grad():
        chosen = model.policy(model.policy.obs_to_tensor(seen)[0], deterministic=True)[0].item()
    assert model.policy.view.act(chosen) == rlhp.load_policy(run).predict(env().reset(seed=1)[0], deterministic=True)[0]
    model.n_steps = model.rollout_buffer.buffer_size = 64
    assert model.learn(1).num_timesteps == 64


@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_no_double_is_sent_to_another_device(run, monkeypatch, agent):
    """Apple's GPUs refuse them. A CPU under another name stands in."""

    class NoDoubles(torch.overrides.TorchFunctionMode):
        sent = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if (kwargs or {}).get("device") is not None and function in (torch.as_tensor, torch.tensor):
                assert result.dtype != torch.float64
                NoDoubles.sent += 1
            return result

    monkeypatch.setattr(f"rlhp.agents.{agent}.choose_device", lambda *_: "cpu:0")
    env = odd_toys.seeing(spaces.Box(0, 1, (1,), np.float64), lambda level: np.float64([level / 255]), odd_toys.Notches)
    with NoDoubles():
        rlhp.train(run, quick(env=env, agent=agent, labels=4, steps=600), gatherer=brighter)
    assert NoDoubles.sent > 50


def test_a_seeded_evaluation_leaves_the_generators_of_gpus_alone(trained, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", pytest.fail)
    assert rlhp.evaluate(trained, stochastic=True, episodes=1) == rlhp.evaluate(trained, stochastic=True, episodes=1)


def test_an_import_refuses_settings_that_change_the_spaces(run, tmp_path):
    rlhp.train(run, quick(env="test_spaces:Switches", labeler="synthetic", labels=2, steps=64, ppo={"n_envs": 1}))
    said = refusal(inline("import", new := tmp_path / "new", run, "--set", "env_kwargs.shape=[5]"))
    assert "MultiBinary(4,)" in said and "MultiBinary(5,)" in said and not new.exists()
    succeeds("import", new, run, "--set", "env_kwargs.shape=[4]")


@pytest.mark.parametrize(("source", "line"), [("x = 1\ndef (", 2), ("\n\nimport absent_module", 3)])
def test_a_file_that_cannot_be_imported_is_named_with_its_line(tmp_path, monkeypatch, source, line):
    monkeypatch.chdir(tmp_path), monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "boat.py").write_text(source)
    assert refusal(inline("check", "--env", "boat:Boat-v0")).endswith(f"{tmp_path / 'boat.py'}:{line}\n")
