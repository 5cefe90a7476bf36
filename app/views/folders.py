"""The folders that a run's episodes lie in: what an import passed over, importing one again, and removing one."""

from pathlib import Path

import streamlit as st

from rlhp.app.studio.jobs import Job
from rlhp.app.views import jobs
from rlhp.app.views.viewer import Viewer, literal
from rlhp.recordings.readers.video_reports import in_words
from rlhp.recordings.recorded import Recorded
from rlhp.storage import catalog
from rlhp.storage.folder import RunFolder


def refresh(folder: RunFolder, basis: str) -> Job:
    """One that failed for want of a folder is tried again once that is back."""
    with folder.connect() as db:
        present = [Path(one.root).is_dir() for one in catalog.datasets(db).values()]
    return jobs.start(folder, "score", reason=(basis, present))


def import_folder(folder: RunFolder, root: str) -> None:
    jobs.start(folder, "import", root, reason=object())


def _remove(folder: RunFolder, root: str) -> None:
    with folder.connect() as db:
        Recorded(folder, db).note_listed(db)
        catalog.remove_dataset(db, root)
        Recorded(folder, db).note_listed(db)


def show_folders(viewer: Viewer) -> None:
    with st.expander("Folders", expanded=True):
        _show_each(viewer.folder)


@st.fragment(run_every=2)
def _show_each(folder: RunFolder) -> None:
    with folder.connect() as db:
        datasets = list(catalog.datasets(db).values())
    for one in datasets:
        is_there = Path(one.root).is_dir()
        with st.container(horizontal=True, vertical_alignment="center"):
            with st.container(gap=None):
                literal(f"{one.root}: {len(one.episodes):,} episodes{'' if is_there else '. It is missing.'}")
                literal("\n".join(map(in_words, one.passed_over)), faint=True)
            if is_there and not one.repo:
                st.button("Import again", f"again-{one.root}", on_click=import_folder, args=(folder, one.root))
            if len(datasets) > 1:
                kept = "Its labels still count, and no file is touched. Importing the folder brings it back."
                st.button("Remove", f"remove-{one.root}", kept, on_click=_remove, args=(folder, one.root))
    if not datasets:
        st.caption("The run holds its episodes itself.")
    show_import(folder)


def show_import(folder: RunFolder) -> None:
    """How the last one went."""
    if job := jobs.latest(folder, "import"):
        added = [line for line in job.output.splitlines() if not line.startswith(("To rank", "To label", "Warning"))]
        literal("Importing…" if job.running else job.failure or "\n".join(added), bold=True)
