"""rlhp installed outside the checkout, beside a user's own app.py and storage.py."""

import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import QUICK_FLAGS, ROOT, Running, environ, live_labels, slow

import rlhp

PACKAGE = ("rlhp", "app", "storage")


def call(*arguments, cwd=None):
    subprocess.run(list(map(str, arguments)), check=True, cwd=cwd, stdout=subprocess.DEVNULL)


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in PACKAGE:
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel_of(source):
    expected = {
        path.relative_to(source).as_posix().removeprefix("rlhp/")
        for name in PACKAGE
        for path in (source / name).rglob("*")
        if path.is_file()
    }
    call(sys.executable, "-m", "build", "--no-isolation", source)  # by way of the source archive
    [wheel] = source.glob("dist/*.whl")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert names == {f"rlhp/{name}" for name in expected}
    return wheel


def git_url_of(source):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        call(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "-c",
            "commit.gpgsign=false",
            *arguments,
            cwd=source,
        )
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel_of, slow(git_url_of)])
def test_the_page_serves_and_training_runs(tmp_path, source, package, open_tab):
    home, project = tmp_path / "venv", tmp_path / "project"
    venv.create(home, symlinks=True)
    [libraries] = home.glob("lib/*/site-packages")
    # The dependencies come from this environment. A folder named in a .pth file brings no editable install along.
    (libraries / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = home / "bin" / "python"
    call(
        python, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--ignore-installed", package(source)
    )
    shutil.rmtree(source)
    project.mkdir()
    for name in ("app.py", "storage.py"):
        (project / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    shutil.copy(ROOT / "tests" / "toys.py", project)
    where = subprocess.check_output([python, "-c", "import rlhp.app; print(rlhp.app.__file__)"], cwd=project, text=True)
    assert Path(where.strip()).is_relative_to(libraries)

    flags = "--env", "toys:Lamp-v0", "--labels", 1, "--steps", 256, "--port", 0, *QUICK_FLAGS
    with Running(
        "train", "run", *flags, cwd=project, env=environ(PYTHONPATH=""), program=[home / "bin" / "rlhp"]
    ) as trainer:
        open_tab(trainer.link).answer("1")
        assert trainer.wait() == 0
    assert len(live_labels(project / "run")) == 1 and rlhp.open_run(project / "run").status()["steps"] == 256
