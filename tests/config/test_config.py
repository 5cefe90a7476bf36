import pytest
from helpers import QUICK_FLAGS, inline, new_run, quick, refusal

import rlhp
from rlhp.config.files import parse_assignment, read_settings

TOML = 'env = "Pendulum-v1"\ntask = "Stay upright, café style"\n\n[ppo]\ngamma = 0.9\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_whichever_editor_saved_it(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_bytes(TOML.replace("\n", newline).encode(encoding))
    expected = {"env": "Pendulum-v1", "task": "Stay upright, café style", "ppo": {"gamma": 0.9}}
    assert read_settings(tmp_path / "a.toml") == expected


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("lables=3", "no setting 'lables'. Did you mean 'labels'?"),
        ("gamma=0.9", "Did you mean 'ppo.gamma' or 'sac.gamma'?"),
        ("ppo.gama=0.9", "Did you mean 'ppo.gamma'?"),
        ("ppo.gamma=2", "ppo.gamma cannot be 2"),
        ("labels=many", "labels cannot be 'many'"),
        ("ppo=3", "ppo is a table"),
        ("labels", "--set takes KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_with_the_fix_and_makes_no_folder(run, assignment, message):
    assert message in refusal(inline("train", run, "--env", "Pendulum-v1", "--set", assignment))
    assert not run.exists()


def test_python_refuses_a_bad_setting_with_our_error():
    with pytest.raises(rlhp.RlhpError, match="Did you mean 'steps'"):
        rlhp.Config(step=3)


def test_text_settings_stay_text():
    assert parse_assignment("task=2024") == {"task": "2024"}
    assert parse_assignment("ppo.net_arch=[8, 8]") == {"ppo": {"net_arch": [8, 8]}}


def test_flags_win_over_set_which_wins_over_the_file(run, tmp_path):
    (tmp_path / "a.toml").write_text('env = "toys:Lamp-v0"\nlabeler = "synthetic"\nlabels = 3\nsteps = 3\nseed = 3\n')
    flags = "--config", tmp_path / "a.toml", "--set", "labels=4", "--set", "steps=4", "--steps", 512
    assert inline("train", run, *flags, *QUICK_FLAGS).returncode == 0
    config = rlhp.open_run(run).config
    assert (config.seed, config.labels, config.steps) == (3, 4, 512)
    assert (config.ppo.gamma, config.video.fps) == (0.97, 8)  # resolved from the environment


@pytest.mark.parametrize(("env", "gamma"), [("CartPole-v1", 0.992), ("Acrobot-v1", 0.98)])
def test_ppo_looks_further_ahead_where_random_actions_end_episodes(run, env, gamma):
    """Both have a limit of 500 steps."""
    assert rlhp.train(run, quick(env=env, labeler="synthetic", labels=4, steps=256)).config.ppo.gamma == gamma


def test_any_task_text_survives_the_stored_file(run):
    task = 'a "quote", a \\ slash,\na line\r\n\t[table] = \x07 🙂'
    assert new_run(run, task=task).read_config().task == task
