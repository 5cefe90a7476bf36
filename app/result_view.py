"""The Result view: which of two agents people prefer, and how sure that is."""

import streamlit as st

from rlhp.app.progress_view import show_settings
from rlhp.app.viewer import Viewer, figures, literal
from rlhp.storage import comparison
from rlhp.storage.comparison import Contender, Result
from rlhp.types import tally


def show_result(viewer: Viewer) -> None:
    _show_standing(viewer)
    show_settings(viewer, steps=False)


@st.fragment(run_every=2)
def _show_standing(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        contest, progress = comparison.stored(db), viewer.place.progress(db)
        assert contest
        found = comparison.result(db, contest)
    with st.container(width=860):
        with st.container(key="verdict"):
            literal(found.verdict, bold=True)
        with st.container(horizontal=True):
            for letter, contender in (("A", contest.first), ("B", contest.second)):
                with st.container(border=True, gap=None, width=420):
                    _show_contender(letter, contender)
        _show_figures(found)
        if found.labelers:
            rows = [
                {"Labeler": viewer.shown(name), "A is better": one.wins, "Tie": one.ties, "B is better": one.losses}
                for name, one in found.labelers.items()
            ]
            st.dataframe(rows, hide_index=True)
        literal(f"{tally(progress.labels, progress.label_budget, 'answers')}. {progress.advice}", faint=True)
        if progress.labels >= progress.label_budget and not found.winner:
            way = "Ask for them in Manage." if viewer.resume else "Run the command again with a higher --labels."
            literal(f"More answers may tell them apart. {way}", faint=True)
        if viewer.resume:
            viewer.resume(viewer)


def _show_contender(letter: str, contender: Contender) -> None:
    literal(f"{letter}: {contender.name}", bold=True)
    literal("An expert's file" if contender.steps is None else f"As it was at {contender.steps:,} steps", faint=True)


def _show_figures(found: Result) -> None:
    low, high = found.interval
    rate = "Unknown" if found.win_rate is None else f"{found.win_rate:.0%}"
    figures({"A's win rate": rate, "95% interval": f"{low:.1%} to {high:.1%}", "Ties": f"{found.record.ties:,}"})
    point = "" if found.win_rate is None else f'<i style="left:{found.win_rate:.2%}"></i>'
    st.html(
        f'<div class="interval" role="img" aria-label="The interval, against an even match">'
        f'<b style="left:{low:.2%};width:{high - low:.2%}"></b>{point}</div>'
        '<div class="scale"><span>B always wins</span><span>Even</span><span>A always wins</span></div>'
    )
    st.caption(
        "A tie counts as half a win. There is a winner once the interval leaves the middle. It holds however often "
        "you look, so you may stop then. These answers train nothing."
    )
