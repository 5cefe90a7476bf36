"""Any bytes give data or an RlhpError: seeded damage to a good file of each kind."""

import io
import pickle
import random
import zipfile

import numpy as np
import pytest
from helpers import save_episodes, succeeds
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rlhp
from rlhp.config.files import read_settings
from rlhp.exchange.episodes import read_episodes
from rlhp.exchange.label_tables import loaders, read_labels
from rlhp.sweeps.plan import read_sweep

pytestmark = pytest.mark.filterwarnings("ignore")
SCRAPS = [
    b"\0",
    b'"',
    b"\n",
    b",",
    b"-1",
    b"9" * 30,
    b"\xff\xfe",
    b"[[",
    b"{}",
    b"null",
    b"nan",
    b"1e999",
    b"[]",
    b"\r",
]
TABLE = b"left_episode,left_start,right_episode,right_start,steps,choice,created_at\n0,0,1,5,5,left,0001-01-01\n"
LINES = b'{"left_episode":0,"left_start":0,"right_episode":1,"right_start":5,"steps":5,"p_left":1}\n'


def damaged(data, rng):
    """In a zip the damage is mostly to a member, or the checksum would catch it all."""
    if data.startswith(b"PK\3\4") and rng.random() < 0.8:
        source, out = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
        chosen = rng.choice(source.namelist())
        with zipfile.ZipFile(out, "w") as archive:
            for name in source.namelist():
                archive.writestr(name, damaged(source.read(name), rng) if name == chosen else source.read(name))
        return out.getvalue()
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.randrange(min(len(data), rng.choice([150, len(data)])) + 1)
        scrap = rng.choice([rng.choice(SCRAPS), rng.randbytes(1), b"", str(rng.randrange(10)).encode()])
        data = data[:at] + scrap + data[at + rng.choice([0, 1, 1, len(scrap), len(scrap), 9, len(data)]) :]
    return data


def survives(path, read, tries=300):
    good, rng, refused = path.read_bytes(), random.Random(0), 0
    read()
    for _ in range(tries):
        path.write_bytes(damaged(good, rng))
        try:
            read()
        except rlhp.RlhpError:
            refused += 1
    path.write_bytes(good)
    assert refused


def test_episodes(tmp_path, lamp_demos):
    (tmp_path / "ours").write_bytes(lamp_demos.read_bytes())
    (tmp_path / "old").write_bytes(pickle.dumps([{"obs": np.zeros((4, 2)), "acts": np.ones(3), "terminal": True}]))
    starts = np.arange(6) % 3 == 0
    np.savez(tmp_path / "sb.npz", obs=np.zeros((6, 2)), actions=np.ones((6, 1), int), episode_starts=starts)
    for path in (save_episodes(tmp_path / "theirs"), tmp_path / "ours", tmp_path / "old", tmp_path / "sb.npz"):
        survives(path, lambda path=path: read_episodes(path).with_endings())


@pytest.mark.parametrize("text", [TABLE, LINES], ids=["csv", "jsonl"])
def test_label_tables(tmp_path, text):
    episodes, path = loaders(read_episodes(save_episodes(tmp_path / "a.npz"))), tmp_path / "table"
    path.write_bytes(text)
    survives(path, lambda: list(read_labels(path, episodes, one_means=None)), tries=2000)


def test_settings_and_sweep_files(trained, tmp_path):
    survives(trained / "config.toml", lambda: read_settings(trained / "config.toml"))
    (path := tmp_path / "s.toml").write_text(
        '[base]\nenv = "a"\n[grid]\nseed = [0, 1]\nppo.gamma = [0.9]\n[[variants]]\n'
    )
    survives(path, lambda: read_sweep(path), tries=1000)


def test_an_export(trained, tmp_path):
    succeeds("export", trained, out := tmp_path / "out")
    for name in ("rlhp.json", "reward.safetensors"):
        survives(out / name, lambda: rlhp.load_reward(out), tries=150)


def test_an_experts_files(tmp_path):
    envs = VecNormalize(make_vec_env("Pendulum-v1"))
    PPO("MlpPolicy", envs, policy_kwargs={"net_arch": [4]}).save(tmp_path / "model.zip")
    envs.save(tmp_path / "vecnormalize.pkl")
    config = "normalize: true\nframe_stack: 1\nenv_wrapper: []\nenv_kwargs: {g: 9}\n"
    (tmp_path / "config.yml").write_text(config)
    for name in ("model.zip", "vecnormalize.pkl", "config.yml"):
        survives(tmp_path / name, lambda: rlhp.load_policy(tmp_path), tries=150)
