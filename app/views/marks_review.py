"""The Review view's list of marks, to retract or restore."""

import streamlit as st

from rlhp.app.server.marking_api import stretch_view
from rlhp.app.views.viewer import Viewer, ago, literal, mount
from rlhp.storage import marks, team
from rlhp.storage.marks import Mark

MARKS_A_PAGE, COLUMNS = 6, 3


def show_marks(viewer: Viewer, marked: list[Mark]) -> None:
    pages = -(-len(marked) // MARKS_A_PAGE)
    page = st.number_input(f"Page, of {pages}", 1, pages, width=160) if pages > 1 else 1
    shown = marked[::-1][(page - 1) * MARKS_A_PAGE : page * MARKS_A_PAGE]
    for first in range(0, len(shown), COLUMNS):
        for column, mark in zip(st.columns(COLUMNS), shown[first:], strict=False):
            with column.container(border=True):
                _show_mark(viewer, mark)


def _show_mark(viewer: Viewer, mark: Mark) -> None:
    with viewer.folder.connect() as db:
        clip = viewer.clip(db, mark.clip) | {"title": "", "stretch": stretch_view(db, mark)}
        excluded = team.is_excluded(db, mark.labeler)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.badge(mark.verdict.title(), color="green" if mark.good else "red")
        if mark.retracted or excluded:
            st.badge("Retracted" if mark.retracted else "Left out of training", color="gray")
    literal(
        f"{viewer.shown(mark.labeler)} · video {mark.clip}, steps {mark.start} to {mark.stop} · {ago(mark.created_at)}",
        faint=True,
    )
    mount("gallery", {"clips": [clip], "single": True}, key=f"mark-{mark.id}")
    for last in mark.decisions[-1:]:
        by = f" by {viewer.shown(last.by)}" if last.by else ""
        literal(f"{'Restored' if last.keeps else 'Retracted'}{by}, {ago(last.at)}.", faint=True)
    st.button("Restore" if mark.retracted else "Retract", f"decide-{mark.id}", on_click=_decide, args=(viewer, mark))


def _decide(viewer: Viewer, mark: Mark) -> None:
    with viewer.folder.connect() as db:
        if mark.retracted:
            marks.restore(db, mark, by=viewer.name)
        else:
            marks.decide(db, mark.id, keeps=False, by=viewer.name)
