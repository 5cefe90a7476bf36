"""The New run view: choose an environment and see it checked, or choose recordings."""

import secrets
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from rlhp.app.studio import commands, contents
from rlhp.app.studio.jobs import Job
from rlhp.app.studio.widgets import LONGEST_TASK, ask_name, begin, is_beginning, problem
from rlhp.app.studio.workspace import Workspace
from rlhp.app.views.viewer import literal, mount
from rlhp.config.schema import Config

SOURCES = ("An environment", "Recordings")
MOST_LABELS = 1_000_000


@dataclass(frozen=True)
class Check:
    options: list[str]
    key: str
    job: Job


def sample_path(workspace: Workspace, key: str) -> Path:
    return workspace.scratch / f"sample-{key}.mp4"


def ask_environment(workspace: Workspace) -> str | None:
    """The choice stays even if its file is broken or gone, so that the check can say what is wrong."""
    (installed := workspace.installed).look_if_stale()
    looking, kept = installed.is_looking, filter(None, [st.session_state.get("environment")])
    own = contents.environments_in(workspace.root, workspace.contents().modules)
    chosen = st.selectbox(
        "Environment",
        list(dict.fromkeys([*own, *installed.ids, *kept])),
        index=None,
        placeholder="Type to search, or type an id",
        accept_new_options=True,
        help="Those in this folder's Python files come first, as file:Name. Then those that are installed.",
        key="environment",
    )
    if looking and not installed.ids:
        _await_listing(workspace)
    elif installed.failure:
        problem(f"The installed environments could not be listed: {installed.failure}. You can type an id.", key="list")
        st.button("Look again", on_click=installed.look)
    return chosen.replace("\0", "").strip() if chosen else None


@st.fragment(run_every=0.5)
def _await_listing(workspace: Workspace) -> None:
    if not workspace.installed.is_looking:
        st.rerun()
    literal("Looking for installed environments. Meanwhile, you can type an id.", faint=True)


def show_new_run(workspace: Workspace) -> None:
    source = st.segmented_control("Start from", SOURCES, default=SOURCES[0], required=True)
    (_from_environment if source == SOURCES[0] else _from_recordings)(workspace)


def _suggested(workspace: Workspace, subject: str) -> str:
    return f"{'' if workspace.root.name == 'runs' else 'runs/'}{contents.slug(subject)}"


def _ask_task(example: str) -> str:
    return st.text_area("Task", placeholder=example, max_chars=LONGEST_TASK, help="Labelers see it above each pair.")


def _from_environment(workspace: Workspace) -> None:
    with st.columns(2, gap="large")[0]:
        env = ask_environment(workspace)
    findings, form = st.columns(2, gap="large")
    with form:
        task = _ask_task("Swing the pendulum up, and keep it there.")
        with st.container(horizontal=True):
            seconds = st.number_input(
                "Clip length, in seconds", 0.1, 60.0, None, 0.5, "%g", placeholder="Automatic", width=200
            )
            agent = st.selectbox("Agent", ("ppo", "sac"), format_func=str.upper, help="Try SAC for a robot.", width=200)
        with st.container(horizontal=True):
            budget = st.number_input("Labels", 1, MOST_LABELS, Config().labels, 10, width=200)
            steps = st.number_input("Steps", 1, 10**12, Config().steps, 10_000, width=200)
        name = ask_name(workspace, _suggested(workspace, (env or "first").rpartition(":")[2]), key="new")
    options = commands.environment(env, agent, seconds) if env else []
    check = _checked(workspace, options)
    with findings:
        if check:
            st.fragment(_show_check, run_every=0.5 if check.job.running else None)(
                workspace, check, _standing(workspace, check)
            )
        else:
            st.info("Choose an environment. It is then checked, and a sample clip is filmed.")
    ready = check is not None and sample_path(workspace, check.key).exists() and not check.job.failure
    with form:
        wanted = commands.new_run(name or "-", options, task=task, budget=budget, steps=steps)
        begin(workspace, "Begin", name if ready else None, wanted, key="new")
    if check and is_beginning(workspace, key="new"):
        check.job.interrupt()  # the run needs the cores more


def _checked(workspace: Workspace, options: list[str]) -> Check | None:
    """This tab's check of these options. One of other options is stopped."""
    check = st.session_state.get("check")
    if check and (check.options != options or st.session_state.pop("check-again", False)):
        check.job.interrupt()
        sample_path(workspace, check.key).unlink(missing_ok=True)
        check = None
    if options and not check:
        sample = sample_path(workspace, key := secrets.token_hex(6))
        check = Check(options, key, workspace.start("check", key, [["check", *options, "--clip", str(sample)]]))
    st.session_state["check"] = check
    return check


def _standing(workspace: Workspace, check: Check) -> tuple[bool, bool]:
    return check.job.running, sample_path(workspace, check.key).exists()


def _show_check(workspace: Workspace, check: Check, drawn: tuple[bool, bool]) -> None:
    if _standing(workspace, check) != drawn:
        st.rerun()
    running, filmed = drawn
    if filmed:
        clip = {"url": f"/studio/samples/{check.key}.mp4", "title": "A sample clip, of random actions"}
        with st.container(width=420):
            mount("gallery", {"clips": [clip], "single": True}, key="sample")
    said = f"\n{check.job.output}".rpartition("\nError: ")[0] if check.job.failure else check.job.output
    lines = [line for line in said.splitlines() if line.strip() and not line.startswith("Sample clip")]
    if lines:
        st.code("\n".join(lines), language=None, wrap_lines=True)
    if check.job.failure:
        problem(check.job.failure, key="check")
    if running:
        literal("Trying a little training. You need not wait for that." if filmed else "Checking…", faint=True)
    elif st.button("Check again", help="After you have edited the environment."):
        st.session_state["check-again"] = True
        st.rerun()


def _from_recordings(workspace: Workspace) -> None:
    if not (folders := workspace.contents().recordings):
        st.info("There is no LeRobot data set or folder of videos below the studio's folder. Links are not followed.")
        return
    with st.columns(2, gap="large")[0]:
        folder = st.selectbox("Folder", folders, help="A LeRobot data set, or videos of one episode each.")
        task, budget = (
            _ask_task("Which grasp is cleaner?"),
            st.number_input("Labels", 1, MOST_LABELS, 50, 10, width=200),
        )
        name = ask_name(workspace, _suggested(workspace, Path(folder).name), key="ranking")
        wanted = commands.new_ranking(name or "-", folder, task=task, budget=budget)
        begin(workspace, "Begin", name, wanted, key="ranking")
