"""The examples of docs/extending.md, run as their readers would."""

import re
import sys

import pytest
from helpers import ROOT, Running, environ
from test_release import blocks, smaller

import rlhp


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_agent", "own_reward_model", "own_selector"])
def test_an_example_is_short_uses_public_names_and_swings_the_pendulum_up(tmp_path, name):
    source = (file := ROOT / "examples" / f"{name}.py").read_text()
    assert len(source.splitlines()) <= 60 and "from rlhp" not in source
    assert set(re.findall(r"\brlhp\.(\w+)", source)) <= set(rlhp.__all__)
    with Running(file, program=[sys.executable], cwd=tmp_path, env=environ(PYTHONPATH="")) as example:
        assert example.wait(600) == 0, example.stderr  # SAC takes 100 CPU-seconds, and has half a core
        assert float(re.search(r"Mean return: (\S+)", example.stdout)[1]) > -300
        # Disagreement alone may never ask about balancing, and rlhp then rightly says that no label covers it.
        said = example.stderr.splitlines()
        assert all(name == "own_selector" and "no labelled clip is much like" in line for line in said), said


@pytest.mark.parametrize("block", blocks(ROOT / "docs" / "extending.md", "python"), ids=range(4))
def test_the_guides_snippets_run(tmp_path, monkeypatch, caplog, block):
    monkeypatch.chdir(tmp_path)
    exec(smaller(block), {})
    [run] = (tmp_path / "runs").iterdir()
    assert rlhp.open_run(run).status()["state"] == "finished"
    assert all("needs more steps" in record.message for record in caplog.records)  # they have been made shorter
