"""The pieces that the studio's views share."""

import html
from collections.abc import Sequence

import streamlit as st

from rlhp.app.studio import contents
from rlhp.app.studio.jobs import Arguments, as_typed
from rlhp.app.studio.workspace import Workspace, base_of
from rlhp.app.views.viewer import address, literal, mount
from rlhp.errors import InputError

LONGEST_TASK = 2000


def link(text: str, href: str, *, download: bool = False) -> None:
    saved = " download" if download else ""
    st.html(
        f'<a class="rlhp-button" href="{html.escape(address(href))}"{saved}>{html.escape(text)}</a>', width="content"
    )


def go(href: str, *, replace: bool = False) -> None:
    mount("go", {"href": address(href), "replace": replace}, key="go")


def problem(text: str, *, key: str) -> None:
    with st.container(key=f"problem-{key}"):
        literal(text)


def show_command(workspace: Workspace, commands: Sequence[Arguments], *, after_stop: bool = False) -> None:
    when = ", once you have stopped it" if after_stop else ""
    literal(f"The same from a terminal{when}, in {workspace.root}", faint=True)
    st.code(as_typed(commands), language=None, wrap_lines=True)


def ask_name(workspace: Workspace, suggested: str, *, key: str) -> str | None:
    """None if it cannot be used, and then the page says why."""
    free = contents.free_name(workspace.root, suggested)
    typed = st.text_input("Name", placeholder=free, key=f"{key}-name", help="Its folder, inside the studio's.")
    try:
        return contents.new_name(workspace.root, typed or free)
    except InputError as error:
        if not is_beginning(workspace, key=key):
            problem(str(error), key=f"{key}-name")
        return None


def is_beginning(workspace: Workspace, *, key: str) -> bool:
    name = st.session_state.get(f"{key}-begun")
    return bool(name and (job := workspace.job("run", name)) and not (job.failure or job.interrupted))


def begin(workspace: Workspace, title: str, name: str | None, commands: Sequence[Arguments], *, key: str) -> None:
    """A button that makes a run, and then opens it. Without a name it is disabled."""
    waiting = is_beginning(workspace, key=key)
    if st.button(title, type="primary", disabled=waiting or name is None, key=f"{key}-begin") and name:
        workspace.run(name, commands)
        st.session_state[f"{key}-begun"], st.session_state[f"{key}-tried"] = name, commands
        st.rerun()
    if waiting:
        _await_run(workspace, st.session_state[f"{key}-begun"], key)
        return
    job = workspace.job("run", begun := st.session_state.get(f"{key}-begun", ""))
    # A failure stays until the form is changed. If it left a run behind, the name has changed by itself.
    if job and job.failure and (st.session_state[f"{key}-tried"] == commands or workspace.folder(begun).exists):
        problem(job.failure, key=f"{key}-failure")
    if name:
        show_command(workspace, commands)


@st.fragment(run_every=0.5)
def _await_run(workspace: Workspace, name: str, key: str) -> None:
    if workspace.folder(name).exists:
        go(f"{base_of(name)}/")
    elif not is_beginning(workspace, key=key):
        st.rerun()
    job = workspace.job("run", name)
    literal("\n".join([f"Starting {name}…", *(job.output.splitlines()[-1:] if job else ())]), faint=True)
    if st.button("Cancel", key=f"{key}-cancel"):
        workspace.stop(name)
