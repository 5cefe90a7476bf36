"""Copies of an environment in processes of their own."""

import os
import signal
import sys
import time

import odd_toys
import pytest
import toys
from helpers import QUICK_FLAGS, Running, brighter, command, inline, quick, refusal, reported, slow, sql, until
from stable_baselines3.common.callbacks import BaseCallback

import rlhp
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import inspect_env
from rlhp.envs.parallel import process_count
from rlhp.envs.sizing import resolve

SMALL = {"labeler": "synthetic", "labels": 4, "steps": 512}


def outcome(run):
    weights = [tensor.tolist() for tensor in rlhp.load_policy(run).state_dict().values()]
    return weights, sql(run, "SELECT digest FROM clips"), rlhp.evaluate(run, episodes=2)


def test_a_run_is_the_same_wherever_its_copies_are_and_whatever_they_share(tmp_path):
    ways = [{"env": "odd_toys:Short"}, {"env": "odd_toys:Shared"}, {"env": "odd_toys:Single"}]
    plain, *others = (outcome(rlhp.train(tmp_path / str(n), quick(**SMALL | way)).path) for n, way in enumerate(ways))
    assert others == [plain, plain]


@pytest.mark.parametrize(
    ("env", "isolation"),
    [(odd_toys.SharedAndWild, "stepping one instance changes another"), (toys.Wild, None), (toys.Fuse, None)],
)
def test_shared_state_is_found_without_a_seed_too(env, isolation):
    assert inspect_env(EnvFactory.of(quick(env=env))).isolation == isolation


def test_sharing_one_process_is_refused_where_it_would_be_wrong(run):
    flags = "--env", "odd_toys:Shared", "--labeler", "synthetic", "--set", "subprocesses=false"
    assert "needs a process for each parallel environment" in refusal(inline("train", run, *flags))
    assert not run.exists()


def test_only_a_slow_environment_leaves_the_process_by_itself():
    def count(wanted=None, **settings):
        env_factory = EnvFactory.of(quick(**settings))
        return process_count(env_factory, inspect_env(env_factory), 4, wanted)

    # A shorter pause is so near the cost of waking that it may count as computing.
    slow = {"env": odd_toys.Sleepy, "env_kwargs": {"pause": 0.02}, "episode_steps": 5}
    assert [count(), count(True), count(**slow), count(False, **slow)] == [0, 4, 4, 0]


def test_slow_constructors_run_side_by_side_and_a_callback_reaches_each_copy(run):
    class Asking(BaseCallback):
        def _on_training_start(self):
            self.started, self.pids = time.monotonic(), self.training_env.get_attr("pid")
            self.training_env.reset()
            self.levels = self.training_env.env_method("observe")
            assert not self.training_env.has_attr("nothing")

        def _on_step(self):
            return True

    config = quick(**SMALL, env=odd_toys.Sleepy, env_kwargs={"pause": 0, "warm_up": 1}, ppo={"n_envs": 12})
    began = time.monotonic()
    rlhp.train(run, config, callback=(asking := Asking()))
    assert len({os.getpid(), *asking.pids}) == 13 and len(asking.levels) == 12
    assert asking.started - began < 13  # in turn, 14 of them would take 14 s


def test_a_costly_constructor_gets_fewer_copies_for_the_same_rollout():
    env_info = inspect_env(EnvFactory.of(config := rlhp.Config(env="toys:Lamp-v0")))
    costly = type(env_info)(**vars(env_info) | {"make_cpu_seconds": 5})
    found = (resolve(config, costly, chosen=chosen).ppo for chosen in ([], ["ppo.n_envs"], None))
    assert [(one.n_envs, one.n_steps) for one in found] == [(4, 256), (16, 128), (16, 128)]


def test_a_failure_in_a_copy_gives_its_cause_and_place(run, tmp_path):
    def breaking(left, right):
        (tmp_path / "switch").write_text("raise")
        return brighter(left, right)

    config = quick(env="toys:Fragile-v0", env_kwargs={"switch": str(tmp_path / "switch")}, subprocesses=True)
    with pytest.raises(rlhp.RlhpError, match=r"the bulb blew\nRaised in step, at .*toys.py"):
        rlhp.train(run, config, gatherer=breaking)


@pytest.mark.parametrize("in_a_copy", ["false", "true"])
def test_an_environment_that_exits_is_a_failure(run, in_a_copy):
    flags = f"--set=env_kwargs.only_in_a_copy={in_a_copy}", "--set=subprocesses=true", *QUICK_FLAGS
    result = inline("train", run, "--env", "odd_toys:Quitter", "--labeler", "synthetic", *flags)
    assert result.returncode == 1 and "exit" in result.stderr.lower() and "Raised in step, at" in result.stderr


def test_an_environment_can_end_its_own_processes_and_put_anything_in_its_info(run):
    flags = "--labeler", "synthetic", "--labels", 2, "--steps", 256, *QUICK_FLAGS
    result = command("train", run, "--env", "odd_toys:Simulated", *flags)
    assert result.returncode == 0, result.stderr


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import rlhp, toys\nprint('script')\nclass Own(toys.Lamp): pass\n"
        "config = rlhp.Config(env=Own, subprocesses=True, labeler='synthetic', labels=2, steps=64, ppo={'n_envs': 2})\n"
        "print(rlhp.train('run', config).status()['state'])"
    )
    with Running(script, program=[sys.executable], cwd=tmp_path) as running:
        assert (running.wait(), running.stdout) == (0, "script\nfinished\n")
        assert all("needs more steps" in line for line in running.stderr.splitlines())


@pytest.mark.parametrize("killed", ["trainer", slow("copy")])
def test_no_process_outlives_a_kill(run, killed):
    flags = "--env", "odd_toys:Sleepy", "--labeler", "synthetic", "--labels", 4, *QUICK_FLAGS
    with Running("train", run, *flags) as trainer:  # leaving it waits until each child has gone
        until(lambda: (run / "run.db").exists() and reported("status", run)["state"] == "training")
        copies = [one for one in trainer.children() if one.ppid() != trainer.process.pid]
        assert len(copies) == 4
        if killed == "copy":
            copies[1].send_signal(signal.SIGKILL)
            assert trainer.wait() == 1 and "Traceback" not in trainer.stderr and "WARN" not in trainer.stderr
            assert "The process of a parallel environment ended" in trainer.stderr
