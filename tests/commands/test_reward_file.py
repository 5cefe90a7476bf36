"""The reward leaves: as an export's reward.py, and on a vector environment."""

import json
import runpy
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from helpers import quick, succeeds, unpacked
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

import rlhp
from rlhp.envs.factory import EnvFactory
from rlhp.rewards.terms.grammar import Alignment, Axis, Distance, Factor, Ordinal, Table, Term, Wave
from rlhp.rewards.terms.source import source_of
from rlhp.types import stack, tree_map

ODD_NAME = 'level"""\nimport os # coding: x'
CASES = {
    "endings": {"env": "toys:Fuse-v0", "labels": 30, "observation_names": [ODD_NAME]},
    "terms": {"env": "everyday:Errand", "labels": 60},
    "own terms": {"env": "toys:Mixer-v0", "reward": {"terms": ["near", "parts/spin"]}, "video": {"fps": 8}},
    "dict": {"env": "toys:Panel-v0", "labels": 20, "reward": {"observations": ["level", "band", "dials[1]"]}},
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    made = {}

    def export(name):
        if name not in made:
            made[name] = (folder := tmp_path_factory.mktemp("reward")) / "export"
            run = unpacked("marks-run-2", folder / "run") if name == "marks" else folder / "run"
            if name != "marks":
                rlhp.train(run, quick(labeler="synthetic", **CASES[name]))
            succeeds("export", run, made[name])
        return made[name]

    return export


def maker(export):
    config = rlhp.open_run(export.parent / "run").config
    return EnvFactory.of(config).make


def some_steps(env):
    rows, (seen, _) = [], env.reset(seed=0)
    env.action_space.seed(0)
    for step in range(400):
        action = env.action_space.sample() if step % 20 == 0 else action  # noqa: F821
        after, _, terminated, truncated, info = env.step(action)
        rows.append(
            (
                seen,
                action,
                after,
                terminated,
                {"near": info.get("near", 0), "parts/spin": info.get("parts", {}).get("spin", 0)},
            )
        )
        seen = env.reset()[0] if terminated or truncated else after
    return [stack(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("name", [*CASES, "marks"])
def test_reward_py_pays_what_load_reward_does_for_arrays_and_tensors(exported, name):
    export = exported(name)
    *steps, terminated, terms = some_steps(maker(export)())
    wanted = rlhp.load_reward(export).predict(*steps, terminated=terminated, terms=terms)
    reward, text = runpy.run_path(export / "reward.py")["reward"], (export / "reward.py").read_text()
    assert reward(*steps, terminated, terms) == pytest.approx(wanted, abs=1e-5) and wanted.std() > 0.05
    tensors = [tree_map(torch.as_tensor, one) for one in (*steps, terminated, terms)]
    assert reward(*tensors).numpy() == pytest.approx(wanted, abs=1e-5)
    assert reward(*(tree_map(lambda one: one.to("meta"), each) for each in tensors)).device.type == "meta"
    needed = {"endings": "terminated", "terms": "distance from", "own terms": "near", "marks": "marked"}.get(name, "")
    assert needed in text.partition("import sys")[0] and (name != "endings" or terminated.any())


def test_it_needs_nothing_but_numpy(exported):
    script = "import sys; sys.modules.update(rlhp=None, torch=None, gymnasium=None)\n"
    script += "from reward import reward; print(reward([[0.5]], [2], [[0.9]], [True]).tolist())"
    printed = subprocess.run([sys.executable, "-Bc", script], cwd=exported("endings"), capture_output=True, check=True)
    wanted = rlhp.load_reward(exported("endings")).predict([[0.5]], [2], [[0.9]], terminated=[True])
    assert json.loads(printed.stdout) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "why"), [({"env": "toys:Icon-v0"}, "reads images"), ({"reward": {"kind": "mlp"}}, "MLP")]
)
def test_the_card_says_which_reward_has_none(run, tmp_path, settings, why):
    succeeds(
        "export", rlhp.train(run, quick(labeler="synthetic", labels=4, steps=256, **settings)).path, tmp_path / "out"
    )
    card = (tmp_path / "out" / "README.md").read_text()
    assert not (tmp_path / "out" / "reward.py").exists() and why in card.partition("There is no `reward.py`")[2][:70]


@pytest.mark.parametrize("seed", range(40))
def test_any_terms_source_computes_the_term(seed):
    rng = np.random.default_rng(seed)

    def either(*options):
        return options[rng.integers(len(options))]

    def axes(count):
        columns = [0, 1, 2, 3, Wave(1, 6.5, bool(seed % 2)), Ordinal(1, 3)]
        return tuple(
            Axis(
                either(*columns),
                either(None, *columns),
                either(0.0, rng.normal()),
                either(1.0, rng.normal()),
                either(1.0, -2.0),
            )
            for _ in range(count)
        )

    def factor():
        quantity = either(
            axes(1)[0], Distance(axes(either(1, 3))), Alignment(axes(2), axes(2), either(0.0, 0.3), either(0.0, 2.0))
        )
        return Factor(quantity, either("plain", "off", "near", "above", "below"), rng.normal(), 0.1 + rng.random())

    term, raw = (
        Term(factor(), tuple(factor() for _ in range(seed % 3)), either(0.0, 0.7), seed % 4 == 0),
        rng.normal(size=(20, 10)),
    )
    names = {"np": np, "xp": np, "x": raw.T, "before": raw.T[:4] - raw.T[4:8]}
    assert eval(source_of(term), names) == pytest.approx(term.values(Table(raw, 4)), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", ["endings", "own terms", "dict"])
@pytest.mark.parametrize("mode", ["sb3", *AutoresetMode])
def test_a_vector_environment_pays_what_single_ones_do(exported, name, mode):
    make, reward = maker(exported(name)), rlhp.load_reward(exported(name))
    single = [lambda: rlhp.LearnedReward(make(), reward)] * 3
    vector = DummyVecEnv if mode == "sb3" else lambda makers: gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    envs, space, endings = [rlhp.LearnedReward(vector([make] * 3), reward), vector(single)], make().action_space, 0
    assert isinstance(envs[0], VecEnv if mode == "sb3" else gym.vector.VectorEnv)
    for env in envs:
        (env.seed(0), env.reset()) if mode == "sb3" else env.reset(seed=0)
    space.seed(0)
    for step in range(100):
        actions = np.array([space.sample() for _ in range(3)]) if step % 25 == 0 else actions  # noqa: F821
        ours, theirs = (env.step(actions) for env in envs)
        assert ours[1] == pytest.approx(theirs[1], abs=1e-5)
        ended = ours[2] if mode == "sb3" else ours[2] | ours[3]
        endings += ended.sum()
        for env in envs if mode is AutoresetMode.DISABLED and ended.any() else ():
            env.reset(options={"reset_mask": ended})
    assert endings >= 6 and "original_reward" in (ours[-1][0] if mode == "sb3" else ours[-1])


def test_the_wrapper_on_16_pendulums_costs_at_most_twice_the_bare_step(run):
    reward = rlhp.load_reward(rlhp.train(run, quick(env="Pendulum-v1", labeler="synthetic", labels=30)))
    envs = [gym.make_vec("Pendulum-v1", 16), rlhp.LearnedReward(gym.make_vec("Pendulum-v1", 16), reward)]

    def cost(env):
        env.reset(seed=0)
        began = time.thread_time()
        for _ in range(50):
            env.step(np.zeros((16, 1), np.float32))
        return time.thread_time() - began

    bare, wrapped = np.min([list(map(cost, envs)) for _ in range(10)], 0)
    assert wrapped < 2 * bare
