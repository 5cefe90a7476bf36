"""The Result view: which of two agents people prefer, and how sure that is."""

import streamlit as st

from rlhp.app.views.progress import show_settings
from rlhp.app.views.viewer import Viewer, figures, literal
from rlhp.comparing.result import Result, result
from rlhp.storage.comparison import ComparedAgent
from rlhp.wording.progress import advice, tally, verdict


def show_result(viewer: Viewer) -> None:
    _show_standing(viewer)
    show_settings(viewer, steps=False)


@st.fragment(run_every=2)
def _show_standing(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        found, progress = result(db), viewer.place.progress(db)
    with st.container(width=860):
        with st.container(key="verdict"):
            literal(verdict(found.verdict), bold=True)
        with st.container(horizontal=True):
            for letter, agent in (("A", found.agents.first), ("B", found.agents.second)):
                with st.container(border=True, gap=None, width=420):
                    _show_agent(letter, agent)
        _show_figures(found)
        if found.labelers:
            rows = [
                {"Labeler": viewer.shown(name), "A is better": one.wins, "Tie": one.ties, "B is better": one.losses}
                for name, one in found.labelers.items()
            ]
            st.dataframe(rows, hide_index=True)
        literal(f"{tally(progress.labels, progress.label_budget, 'answers')}. {advice(progress)}", faint=True)
        if progress.labels >= progress.label_budget and not found.winner:
            way = "Ask for them in Manage." if viewer.resume else "Run the command again with a higher --labels."
            literal(f"More answers may tell them apart. {way}", faint=True)
        if viewer.resume:
            viewer.resume(viewer)


def _show_agent(letter: str, agent: ComparedAgent) -> None:
    literal(f"{letter}: {agent.name}", bold=True)
    literal("An expert's file" if agent.steps is None else f"As it was at {agent.steps:,} steps", faint=True)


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
