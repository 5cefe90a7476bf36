"""A run's Manage view: stop it, resume it, teach it more, branch it, compare it and download it."""

import time

import streamlit as st

from rlhp.app.studio import commands, downloads
from rlhp.app.studio.jobs import Job, path_argument
from rlhp.app.studio.new_run_view import MOST_LABELS
from rlhp.app.studio.summaries import Summary, summarise
from rlhp.app.studio.widgets import ask_name, begin, go, link, problem, show_command
from rlhp.app.studio.workspace import Workspace, key_of
from rlhp.app.views import folders
from rlhp.app.views.viewer import Viewer, ago, literal
from rlhp.config.derived import QUOTA, is_study, label_budget
from rlhp.config.rules import is_python_object
from rlhp.config.schema import env_name
from rlhp.kinds import kind_of
from rlhp.runs import settings
from rlhp.storage import participants
from rlhp.wording.progress import standing

MORE_LABELS, MOST_STEPS = 20, 10**11
DOUBLE_CLICK_SECONDS = 1.0


def show_manage(workspace: Workspace, viewer: Viewer) -> None:
    name = workspace.name_of(viewer.folder)
    _show_trainer(workspace, name, _controls(summary := summarise(workspace, name)))
    if isinstance(summary, str):
        return
    controls = {
        "Teach it more": _show_more,
        "Go on": _show_more,
        "Download": _show_download,
        "Branch": _show_branch,
        "Add a folder": _show_adding,
        "Study": _show_study,
    }
    sections = [(title, controls[title]) for title in viewer.offers.controls]
    if summary.has_agent:
        sections += [("Compare", _show_compare)]
    for first in range(0, len(sections), 2):
        for column, (title, show) in zip(st.columns(2), sections[first:], strict=False):
            with column.container(border=True, height="stretch"):
                st.markdown(f"**{title}**")
                show(workspace, viewer, name)


def show_resume(workspace: Workspace, viewer: Viewer) -> None:
    """For the other views, where there is more to do and nothing is doing it."""
    summary = summarise(workspace, name := workspace.name_of(viewer.folder))
    if isinstance(summary, Summary) and summary.resume and not summary.running:
        st.button(viewer.offers.resume_title, type="primary", on_click=workspace.run, args=(name, [summary.resume]))


def start(workspace: Workspace, viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        resuming = commands.resume(name := workspace.name_of(viewer.folder), db, viewer.folder.read_config())
    if resuming:
        workspace.run(name, [resuming])


def _controls(summary: Summary | str) -> object:
    """The whole view is drawn again when this changes."""
    return isinstance(summary, Summary) and (
        summary.running,
        summary.has_agent,
        summary.progress.label_budget,
        summary.progress.activity == "out of pairs",
    )


@st.fragment(run_every=1)
def _show_trainer(workspace: Workspace, name: str, drawn: object) -> None:
    if _controls(summary := summarise(workspace, name)) != drawn:
        st.rerun()
    if isinstance(summary, str):
        problem(summary, key="run")
        return
    progress, job = summary.progress, workspace.job("run", name)
    with st.container(horizontal=True, vertical_alignment="center"):
        with st.container(gap=None):
            literal(f"{name}: {progress.state}", bold=True)
            literal(standing(progress, beside_resume_button=True), faint=True)
        if progress.state == "stopping":
            st.button("Stopping…", disabled=True)
        elif summary.running:
            st.button("Stop", on_click=workspace.stop, args=(name,), help="It saves first. No label is lost.")
        elif summary.resume:
            st.button("Resume", type="primary", on_click=workspace.run, args=(name, [summary.resume]))
    if summary.resume and not summary.running:
        show_command(workspace, [summary.resume])
    if job and job.output:
        with st.expander("What the last command printed", expanded=bool(job.failure) and progress.state != "failed"):
            st.code(job.output, language=None, wrap_lines=True, height=220)


def _show_more(workspace: Workspace, viewer: Viewer, name: str) -> None:
    by_steps = not label_budget(config := viewer.folder.read_config())
    with viewer.folder.connect() as db:
        resuming = commands.resume(name, db, config)
        if resuming is None:
            st.caption("Only Python can go on with this run: call rlhp.train on it again, with its environment.")
            return
        if viewer.place.progress(db, config).activity == "out of pairs":
            st.caption("Every pair has been asked. For more, add a folder of episodes that have video.")
            return
        with st.container(horizontal=True, vertical_alignment="bottom"):
            if by_steps:
                more = st.number_input("More steps", 1, MOST_STEPS, 100_000, 10_000, width=180)
            else:
                more = st.number_input("More labels", 1, MOST_LABELS, MORE_LABELS, 10, width=180)
            changes = (kind := kind_of(db, config)).raised_budget(db, config, more=more)
            # Under this key, the second half of a double click finds the button gone, however late it arrives.
            pressed = st.button("Go on", key=f"go-on-{config.labels}-{config.steps}")
        if pressed and time.monotonic() > st.session_state.get("went-on-at", 0) + DOUBLE_CLICK_SECONDS:
            st.session_state["went-on-at"] = time.monotonic()  # first: another press ends the script at such a line
            settings.edit(viewer.folder, db, changes)
            workspace.run(name, [resuming])
            st.session_state["went-on"] = True
            st.rerun()
    budget = f"{config.steps:,} steps" if by_steps else f"{config.labels:,} labels"
    st.caption(f"The budget is now {budget}. Go on adds to it, and Resume goes on with it as it is.")
    if st.session_state.pop("went-on", False):
        st.toast(f"The budget is raised to {budget}.{' New pairs go to Label.' * kind.asks_people(config)}")
    show_command(workspace, commands.go_on(resuming, changes), after_stop=workspace.is_running(name))


@st.fragment(run_every=2)
def _show_adding(workspace: Workspace, viewer: Viewer, _: str) -> None:
    st.caption("More episodes of the same kind, or a folder that has moved. Labels find their episodes by content.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        chosen = st.selectbox("Folder", workspace.contents().recordings, None)
        if st.button("Import", disabled=not chosen):
            folders.import_folder(viewer.folder, str(workspace.root / (chosen or "")))
    folders.show_import(viewer.folder)


def _show_branch(workspace: Workspace, viewer: Viewer, name: str) -> None:
    config = viewer.folder.read_config()
    if is_python_object(env_name(config)):
        st.caption("This run's environment came from Python, so only Python can train a branch of it.")
        return
    st.caption("A new run that starts from this one's labels and marks. This one is left as it is.")
    new, seed, steps = ask_name(workspace, f"{name}-branch", key="branch"), config.seed, config.steps
    with st.container(horizontal=True):
        more = st.number_input("Labels to add", 0, MOST_LABELS, 0, 10, width=170)
        if config.env is not None:
            steps = st.number_input("Steps", 1, max(MOST_STEPS, steps), steps, 10_000, width=170)
            seed = st.number_input("Seed", 0, 2**32 - 1, (config.seed + 1) % 2**32, width=170)
    with viewer.folder.connect() as db:
        wanted = commands.branch(name, new or "-", db, config, seed=seed, more=more, steps=steps)
    begin(workspace, "Branch", new, wanted, key="branch")


def _show_study(_: Workspace, viewer: Viewer, __: str) -> None:
    st.caption("Have recruited people answer, by one link, with consent, a quota and attention checks.")
    if is_study(viewer.folder.read_config()):
        link("Open the study", f"{viewer.place.base}/the-study")
    elif st.button("Set up a study"):
        with viewer.folder.connect() as db:
            settings.edit(viewer.folder, db, {"study": {"quota": QUOTA}})
        go(f"{viewer.place.base}/the-study")


def _show_compare(workspace: Workspace, viewer: Viewer, name: str) -> None:
    st.caption("Put this agent and another before people, blind. The other may be an earlier round of this run.")
    link("Compare with…", f"/compare?first={key_of(name)}")


def _show_download(workspace: Workspace, viewer: Viewer, name: str) -> None:
    st.caption(f"In one zip, as they are now: {downloads.listed(downloads.to_be_held(viewer.folder))}.")
    job = workspace.job("export", name)
    with viewer.folder.connect() as db:
        has_participants = bool(participants.count(db))
    anonymous = has_participants and st.checkbox("Replace the participants' ids with pseudonyms", True)
    if st.button("Prepare the export", disabled=bool(job and job.running)):
        downloads.prepare(workspace, name, anonymous=anonymous)
        st.rerun()
    if job and job.running:
        _await_export(workspace, name)
    elif job and job.failure:
        problem(job.failure, key="export")
    elif job and downloads.is_ready(workspace, name, anonymous=anonymous):
        link(f"Download {viewer.folder.path.name}.zip", f"{viewer.place.base}/studio/export.zip", download=True)
        _describe_export(workspace, name, job)
    show_command(
        workspace, [["export", path_argument(name), path_argument(f"{name}-export"), *["--anonymous"] * anonymous]]
    )


@st.fragment(run_every=2)
def _describe_export(workspace: Workspace, name: str, job: Job) -> None:
    try:
        archive, held = downloads.archive_of(workspace, name).stat(), downloads.held(workspace, name)
    except FileNotFoundError:  # another tab is preparing it again
        st.rerun()
    warnings = [line.removeprefix("Warning: ") for line in job.output.splitlines() if line.startswith("Warning: ")]
    about = f"It holds {downloads.listed(held)}: {archive.st_size / 10**6:,.1f} MB, prepared {ago(archive.st_mtime)}."
    literal(" ".join([about, *warnings]), faint=True)
    if downloads.is_outdated(workspace, name):
        literal("The run has changed since. For the newest, prepare the export again.", bold=True)


@st.fragment(run_every=0.5)
def _await_export(workspace: Workspace, name: str) -> None:
    if not ((job := workspace.job("export", name)) and job.running):
        st.rerun()
    literal("Exporting…", faint=True)
