"""Sweeps on a real Ray, and their reports."""

import contextlib
import csv
import io
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, Running, command, environ, free_port, inline, quick, refusal, succeeds, until

import rlhp
from rlhp.config.merging import updated
from rlhp.config.schema import Config
from rlhp.envs.factory import EnvFactory
from rlhp.storage.evaluations import StoredEvaluation, store_evaluation
from rlhp.storage.folder import RunFolder
from rlhp.sweeps.cluster import LOCAL, QUIET
from rlhp.sweeps.plan import read_sweep

BASE = """
[base]
labels = 10
steps = 2048
ppo = { n_envs = 4, n_steps = 64, n_epochs = 2 }
queries.rounds = 4
"""
MINE = """
import os, pathlib, time
import toys

class Stalling(toys.Lamp):
    '''The first worker to make one leaves its process id in `marker`, and waits to be killed.'''

    def __init__(self, marker):
        super().__init__()
        if not os.path.exists(marker):
            pathlib.Path(marker + "~").write_text(str(os.getpid()))
            os.rename(marker + "~", marker)
            time.sleep(600)
"""
NODE = """
import sys, types
from rlhp.sweeps.cluster import import_ray, without_dashboard
import_ray(None)
from ray.scripts import scripts
# Only the command's own check is lifted, so that it joins a head. The rest of Ray stays in loopback mode.
scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants))
scripts.ray_constants.ENABLE_RAY_CLUSTER = "--address" in sys.argv
with without_dashboard():
    scripts.cli(["start", "--block", "--node-ip-address=127.0.0.1", "--object-store-memory=200000000", *sys.argv[1:]])
"""


@pytest.fixture
def project(tmp_path):
    """A user's folder, with modules that are on no other path."""
    (folder := tmp_path / "project").mkdir()
    shutil.copy(ROOT / "tests" / "toys.py", folder)
    (folder / "mine.py").write_text(MINE)
    return folder


@pytest.fixture
def ray_environ():
    with tempfile.TemporaryDirectory() as home:  # short, since Ray puts sockets below it
        # Ray lowers its workers' priority, and beside the other tests they would hardly get a turn.
        yield environ(PYTHONPATH="", HOME=home, TMPDIR=home, RAY_TMPDIR=home, RAY_worker_niceness="0")


def outside_connections(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found |= {end.ip for one in process.net_connections() for end in (one.laddr, one.raddr) if end}
    return found - {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
def test_a_local_sweep_stays_on_loopback_survives_a_failure_and_repeats_nothing(project, ray_environ, tmp_path):
    (project / "s.toml").write_text(BASE + '[grid]\nenv = ["toys:Lamp-v0", "Nope-v0"]\nseed = [0, 1]')
    with Running("sweep", "s.toml", "out", cwd=project, env=ray_environ) as sweep:
        until(lambda: "[1/4]" in sweep.stderr or sweep.process.poll() is not None)
        assert outside_connections(sweep.children()) == set()
        assert sweep.wait() == 1
        assert "env=Nope-v0,seed=1 failed: Gymnasium has no environment" in sweep.stderr and "2 of 4" in sweep.stderr
    alone = rlhp.train(tmp_path / "alone", quick(labeler="synthetic", seed=1))
    assert rlhp.open_run(project / "out" / "env=toys_Lamp-v0,seed=1").rounds() == alone.rounds()

    (project / "s.toml").write_text(BASE + 'env = "toys:Lamp-v0"\n[grid]\nseed = [1, 0]')
    again = command("sweep", "s.toml", "out", cwd=project, env=ray_environ)
    assert again.returncode == 0 and "[2/2] 0 trials to run" in again.stderr
    assert f"{rlhp.evaluate(alone)['mean_return']:.1f}" in succeeds("report", project / "out")


@pytest.mark.slow
def test_on_a_cluster_a_killed_workers_trial_is_retried(project, ray_environ, tmp_path, lamp_demos):
    marker, address = tmp_path / "marker", f"127.0.0.1:{free_port()}"
    shutil.copy(lamp_demos, project / "demos.npz")
    settings = f'env = "mine:Stalling"\nenv_kwargs.marker = "{marker}"\nepisode_steps = 40\ndemos = "demos.npz"\n'
    (project / "s.toml").write_text(f'command = "imitate"\n{BASE}{settings}[grid]\nalgorithm = ["bc", "gail"]')
    env, node = (
        ray_environ | LOCAL | QUIET | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()},
        [sys.executable, "-u", "-c", NODE],
    )
    head_flags = "--head", "--port", address.split(":")[1], "--num-cpus", 0, "--include-dashboard", "false"
    head_flags += "--ray-client-server-port", free_port()
    with contextlib.ExitStack() as stack:
        for flags in (head_flags, ("--address", address, "--num-cpus", 1)):
            worker = stack.enter_context(Running(*flags, program=node, cwd=tmp_path, env=env))
            stack.callback(stop_tree, worker)
            until(lambda worker=worker: "Ray runtime started" in worker.stdout or worker.process.poll() is not None)
            assert worker.process.poll() is None, worker.stderr
        sweep = stack.enter_context(Running("sweep", "s.toml", "out", "--address", address, cwd=project, env=env))
        until(lambda: marker.exists() or sweep.process.poll() is not None, seconds=200)
        [victim] = [child for child in worker.children() if child.pid == int(marker.read_text())]
        assert Path(victim.cwd()) != project
        assert outside_connections(worker.children() + sweep.children()) == set()
        victim.kill()
        assert sweep.wait() == 0, sweep.stderr
    runs = [rlhp.open_run(project / "out" / f"algorithm={name}") for name in ("bc", "gail")]
    assert [(run.status()["state"], run.config.demos) for run in runs] == [("finished", "demos.npz")] * 2


def stop_tree(running):
    for child in running.children():
        with contextlib.suppress(psutil.Error):
            child.kill()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1", "Config keys go under [base] or [grid]"),
        ("[gird]", "Did you mean 'grid'?"),
        ('command = "fit"', "'train', 'expert' or 'imitate'"),
        ("[grid]\nseed = 3", "must be a list"),
        ("[grid]\nseed = [0]", "no environment is named"),
        ('[base]\nenv = "a"\n[grid]\nppo.gama = [0.9]', "Did you mean 'ppo.gamma'?"),
        ('[base]\nenv = "a"\nlabeler = "browser"', "nobody can label"),
        ('command = "imitate"\n[base]\nenv = "a"', "imitate needs algorithm"),
    ],
)
def test_a_bad_sweep_file_is_refused_before_ray_starts(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    assert message in refusal(inline("sweep", tmp_path / "s.toml", tmp_path / "out"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "path", [*ROOT.glob("examples/*.toml"), *ROOT.glob("benchmarks/*.toml")], ids=lambda path: path.stem
)
def test_each_shipped_sweep_names_real_environments(path):
    with contextlib.chdir(ROOT / "benchmarks"):
        names = {EnvFactory.of(Config(**trial.settings)).name for trial in read_sweep(path)[1]}
    assert len(names) == 9 if path.stem == "experts" else names


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("ray", ["sweep", ROOT / "examples" / "experts.toml", "out"], "ray"),
        ("s3fs", ["pull", "s3://bucket/run", "out"], "s3"),
        ("s3fs", ["push", "run", "s3://bucket/run"], "s3"),
        ("huggingface_hub", ["evaluate", "hf://org/name"], "hub"),
        ("minari", ["record", "run", "out", "--format", "minari"], "minari"),
    ],
)
def test_a_missing_extra_is_named(trained, monkeypatch, module, arguments, extra):
    monkeypatch.chdir(trained.parent)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(sys.modules, module, None)
    assert f"rlhp[{extra}]" in refusal(inline(*arguments))


def test_a_report_groups_seeds_and_keeps_text_as_text(trained, tmp_path):
    def add(name, mean_return, **settings):
        folder = RunFolder.open(shutil.copytree(trained, tmp_path / "sweep" / name))
        folder.write_config(updated(folder.read_config(), settings))
        with folder.connect() as db:
            store_evaluation(db, StoredEvaluation(mean_return, random_return=-10, episodes=10))

    for seed, mean_return in enumerate([0, 10, 20, 170]):
        add(f"a{seed}", mean_return, seed=seed)
    add("expert", 110, algorithm="expert")
    add("odd", 5, env_kwargs={"note": "=1|a_b&"})
    add("unfinished", 0, steps=10**6)
    result = inline("report", tmp_path / "sweep", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    [four] = [row for row in rows if row["seeds"] == "4"]
    assert [float(four[key]) for key in ("mean", "iqm", "normalised")] == [50, 15, 0.5]
    assert [float(four["low"]), float(four["high"])] == pytest.approx([-77.96, 177.96], abs=0.01)  # t(3) is 3.182
    assert len(rows) == 3 and "unfinished is left out" in result.stderr and "'=1|a_b&" in result.stdout
    assert "odd is scored as it is, but its agent is out of date: env_kwargs has changed" in result.stderr
    assert r"=1\|a_b\&" in succeeds("report", tmp_path / "sweep")
    assert r"=1\textbar{}a\_b\&" in succeeds("report", tmp_path / "sweep", "--format", "tex")
    assert (tmp_path / "sweep" / "report.png").read_bytes().startswith(b"\x89PNG")
    assert f"{rlhp.evaluate(trained)['mean_return']:.1f}" in succeeds("report", trained)  # scored on the spot
