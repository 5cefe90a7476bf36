"""Other people's models and files are right, or clearly refused."""

import functools
import json
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import minari
import numpy as np
import odd_toys
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from helpers import UNFORKED, command, environ, inline, quick, refusal, reported, succeeds
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from stable_baselines3.common.callbacks import LogEveryNTimesteps
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rlhp
from rlhp.exchange.episodes import read_episodes
from rlhp.storage import remote
from rlhp.sweeps.cluster import import_ray

PENDULUM = "--env", "Pendulum-v1", "--episodes", 2
TINY = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}


def pendulum():
    return gym.make("Pendulum-v1")


def saved_with_score(model, env, path):
    """With weights that make every input matter, and as SB3 itself plays it from seeds 0 and 1."""
    random = torch.Generator().manual_seed(0)
    for weight in model.policy.parameters():
        weight.data += torch.randn(weight.shape, generator=random) / 3
    model.save(path)
    returns = []
    for seed in (0, 1):
        env.seed(seed)
        observation, state, ended, earned = env.reset(), None, False, 0
        while not ended:
            action, state = model.predict(observation, state, deterministic=True)
            observation, [paid], [ended], _ = env.step(action)
            earned += paid
        returns.append(earned)
    return pytest.approx(np.mean(returns), rel=1e-3)


def score(*arguments):
    return reported("evaluate", *arguments)["mean_return"]


@pytest.fixture
def web(tmp_path):
    """Serves tmp_path. With `?signed`, it does not say how long a file is."""

    class Handler(SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            if name != "Content-Length" or "signed" not in self.path:
                super().send_header(name, value)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_recurrent_policy_keeps_its_memory(tmp_path):
    model = sb3_contrib.RecurrentPPO(
        "MlpLstmPolicy", env := DummyVecEnv([pendulum]), policy_kwargs={"lstm_hidden_size": 4}
    )
    expected = saved_with_score(model, env, tmp_path / "a.zip")
    assert score(tmp_path / "a.zip", *PENDULUM, "--trust") == expected


def test_other_action_bounds_are_refused_and_the_advice_gives_the_right_score(tmp_path):
    env = DummyVecEnv([lambda: gym.wrappers.RescaleAction(pendulum(), np.float32(-1), np.float32(1))])
    expected = saved_with_score(sb3.PPO("MlpPolicy", env, **TINY), env, path := tmp_path / "a.zip")
    message = refusal(inline("evaluate", path, *PENDULUM))
    assert "from -1 to 1, but Pendulum-v1 takes -2 to 2" in message
    assert score(path, *PENDULUM, "--set", message.partition("--set ")[2].strip("'\n")) == expected


def test_a_normaliser_beside_several_zips_goes_to_its_own_wherever_they_are(tmp_path, web):
    envs = {"under": VecNormalize(DummyVecEnv([pendulum]), norm_reward=False), "plain": DummyVecEnv([pendulum])}
    for name, env in envs.items():
        model = sb3.SAC("MlpPolicy", env, learning_starts=999, buffer_size=400, **TINY).learn(300)
        env.training = False
        envs[name] = env, saved_with_score(model, env, tmp_path / f"{name}.zip")
    envs["under"][0].save(tmp_path / "vecnormalize.pkl")
    for name, (_, expected) in envs.items():
        assert [score(f"{at}/{name}.zip", *PENDULUM) for at in (tmp_path, tmp_path.as_uri(), web)] == [expected] * 3
    sb3.SAC("MlpPolicy", pendulum(), buffer_size=1, **TINY).save(tmp_path / "untrained.zip")
    assert "It is not clear whether" in refusal(inline("evaluate", tmp_path / "untrained.zip", *PENDULUM))
    (tmp_path / "config.yml").write_text("normalize: false")
    assert score(tmp_path / "untrained.zip", *PENDULUM) < 0


@pytest.mark.parametrize("shape", [(3, 40, 36), (40, 36, 3)])
def test_stacked_frames_of_either_layout_score_as_in_sb3(tmp_path, shape):
    def observe(level):
        return np.random.default_rng(level).integers(256, size=shape, dtype=np.uint8)

    env = VecFrameStack(DummyVecEnv([make := odd_toys.seeing(spaces.Box(0, 255, shape, np.uint8), observe)]), 2)
    kwargs = {"features_extractor_kwargs": {"features_dim": 8}}
    expected = saved_with_score(sb3.PPO("CnnPolicy", env, policy_kwargs=kwargs, n_steps=64), env, tmp_path / "a.zip")
    (tmp_path / "config.yml").write_text("frame_stack: 2")
    assert rlhp.evaluate(tmp_path / "a.zip", env=make, episodes=2)["mean_return"] == expected


def test_a_trusted_extractor_is_found_in_the_current_folder(tmp_path, monkeypatch):
    lines = ["from stable_baselines3.common.torch_layers import FlattenExtractor as Base", "class Mine(Base): pass"]
    (tmp_path / "my_layers.py").write_text("\n".join(lines))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        kwargs = {"features_extractor_class": __import__("my_layers").Mine}
        env = DummyVecEnv([pendulum])
        expected = saved_with_score(sb3.PPO("MlpPolicy", env, policy_kwargs=kwargs), env, tmp_path / "a.zip")
    del sys.modules["my_layers"]
    assert "run from the folder that holds it" in refusal(inline("evaluate", tmp_path / "a.zip", *PENDULUM, "--trust"))
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    assert score("a.zip", *PENDULUM, "--trust") == expected


@pytest.mark.parametrize("kind", ["LinearPolicy", "MlpPolicy"])
def test_ars_weights_under_their_older_names(tmp_path, kind):
    expected = saved_with_score(sb3_contrib.ARS(kind, env := DummyVecEnv([pendulum])), env, tmp_path / "a.zip")
    older = "action_net." if kind == "LinearPolicy" else "action_net.0."
    with zipfile.ZipFile(tmp_path / "a.zip") as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        old.writestr("data", new.read("data"))
        with new.open("policy.pth") as theirs, old.open("policy.pth", "w") as ours:
            torch.save({key.replace("action_net.0.", older): value for key, value in torch.load(theirs).items()}, ours)
    assert score(tmp_path / "old.zip", *PENDULUM, "--trust") == expected


def test_a_file_on_the_web_needs_no_size_and_may_have_a_query(lamp_demos, tmp_path, web, monkeypatch):
    (tmp_path / "my demos.npz").write_bytes(lamp_demos.read_bytes())
    for number, query in enumerate(("", "?signed=secret")):
        assert "5 episodes" in succeeds("import", tmp_path / str(number), f"{web}/my%20demos.npz{query}")
    message = refusal(inline("import", tmp_path / "run", f"{web}/absent.npz?signed=secret"))
    assert "There is nothing at" in message and "secret" not in message
    monkeypatch.setattr(remote, "MOST_BYTES", 100)
    assert "over the limit" in refusal(inline("import", tmp_path / "run", f"{web}/my%20demos.npz?signed"))


def minari_set(folder, space, observations, lengths, **options):
    storage = MinariStorage.new(folder / "data", space, spaces.Discrete(2), **options)
    for steps in lengths:
        last = np.arange(steps) == steps - 1
        arrays = {"actions": np.arange(steps) % 2, "rewards": np.ones(steps), "terminations": last, "truncations": last}
        storage.update_episodes([EpisodeBuffer(observations=observations(steps + 1), **arrays)])
    return folder


def test_a_long_arrow_episode_stays_one(tmp_path):
    folder = minari_set(tmp_path, spaces.Discrete(10**5), np.arange, (40_000, 7), data_format="arrow")
    long, short = read_episodes(folder).clips
    assert np.array_equal(long.observations, np.arange(40_001)) and (len(short), long.terminated) == (7, True)


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize("jpeg", [True, False])
def test_minari_frames_are_read_whichever_way_a_set_that_does_not_say_holds_them(tmp_path, caplog, storage, jpeg):
    def frames(count):
        return np.array([odd_toys.bar(20 * step, (40, 36, 3)) for step in range(count)])

    minari_set(
        tmp_path, spaces.Box(0, 255, (40, 36, 3), np.uint8), frames, [5], data_format=storage, jpeg_encoding=jpeg
    )
    about = json.loads((path := tmp_path / "data" / "metadata.json").read_text())
    path.write_text(json.dumps({key: value for key, value in about.items() if key != "jpeg_encoding"}))
    error = np.abs(read_episodes(tmp_path).clips[0].observations.astype(int) - frames(6)).mean()
    assert (error > 0) == ("lossy" in caplog.text) == jpeg and error < 5


def test_nested_minari_observations_are_flattened_as_an_environments_are(tmp_path):
    space = spaces.Tuple([spaces.Discrete(9), spaces.Dict(at=spaces.Box(0, 9, (1,)))])
    minari_set(tmp_path, space, lambda count: (np.arange(count), {"at": np.ones((count, 1), np.float32)}), [3])
    observations = read_episodes(tmp_path).clips[0].observations
    assert observations["0"].tolist() == [0, 1, 2, 3] and observations["1/at"].shape == (4, 1)


def test_what_is_recorded_names_its_environment_and_has_the_keys_that_imitation_reads(trained, lamp_demos, tmp_path):
    succeeds(
        "record", trained, tmp_path / "lamp-v0", "--format", "minari", "--episodes", 1, "--set", "env_kwargs.pay=3"
    )
    assert minari.MinariDataset(tmp_path / "lamp-v0" / "data").recover_environment().unwrapped.pay == 3
    with np.load(lamp_demos) as arrays:
        assert len(arrays["infos"]) == len(arrays["acts"])


def test_sb3s_logging_callback_works_and_sees_the_learned_returns(run):
    rlhp.train(run, quick(labeler="synthetic", steps=1024), callback=(callback := LogEveryNTimesteps(16)))
    episodes = list(callback.model.ep_info_buffer)
    assert len(episodes) > 10 and {one["l"] for one in episodes} == {40}
    assert min(one["r"] for one in episodes) < 0  # the environment's own never is


def test_ray_does_not_take_over_uvs_environment():
    assert not import_ray(None)._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV


def test_on_windows_the_first_sign_is_a_message(tmp_path):
    """There, the modules that only POSIX has would be missing."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, typer, rich.live\nsys.modules.update(resource=None, fcntl=None)\nsys.platform = 'win32'"
    )
    assert "inside WSL" in refusal(command("train", "run", env=environ(PYTHONPATH=str(tmp_path)), program=UNFORKED))
