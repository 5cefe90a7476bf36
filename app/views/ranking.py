"""The Ranking view: a run's recorded episodes, worst first, and how far that order can be trusted."""

import streamlit as st

from rlhp.app.views.progress import show_settings
from rlhp.app.views.viewer import Viewer, literal, mount
from rlhp.recordings import score_files
from rlhp.recordings.standing import is_current, is_settled
from rlhp.storage import catalog, ranking
from rlhp.storage.ranking import Ranked, Summary
from rlhp.wording.progress import standing, tally
from rlhp.wording.ranking import READS, how_stable, omissions

EPISODES_A_PAGE = 6
ORDERS = ("Worst first", "Best first", "Least certain first")


def show_ranking(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        summary = st.session_state["ranking-shown"] = ranking.summary(db)
        ranked, datasets = ranking.worst_first(db), list(catalog.datasets(db).values())
    _show_standing(viewer)
    if summary is None:
        st.info("The ranking appears after the first answer.")
    else:
        _show_summary(summary)
        _show_episodes(ranked, summary.labels)
        _show_lists(ranked, datasets)
    show_settings(viewer, steps=False)


def _show_lists(ranked: list[Ranked], datasets: list[catalog.Dataset]) -> None:
    with st.expander("Every episode"):
        rows = [
            {"Rank": at, "Episode": one.name if all_numbers else str(one.name), "Score": one.score, "Std": one.std}
            | {"Steps": one.steps, "Task": one.task}
            for all_numbers in [all(isinstance(one.name, int) for one in ranked)]
            for at, one in enumerate(ranked, 1)
        ]
        figure = st.column_config.NumberColumn(format="%.2f")
        st.dataframe(rows, hide_index=True, column_config={"Score": figure, "Std": figure})
    if any(one.kind == "lerobot" for one in datasets):
        with st.expander("Drop the worst episodes in LeRobot"):
            count = st.number_input("Episodes to drop", 1, len(ranked), score_files.usual_count(len(ranked)), width=180)
            st.code(score_files.drop_commands(datasets, ranked[:count], with_roots=True), "sh", wrap_lines=True)


@st.fragment(run_every=2)
def _show_standing(viewer: Viewer) -> None:
    """The episodes stay put while someone watches them, until they ask for the newer order."""
    with viewer.folder.connect() as db:
        progress, summary = viewer.place.progress(db), ranking.summary(db)
        stale = summary and not viewer.folder.has_trainer() and not is_current(db, viewer.folder.read_config())
    if summary and st.session_state["ranking-shown"] is None:
        st.rerun()
    state, given, read, newer = st.columns([4, 3, 3, 2], vertical_alignment="center")
    with state:
        advice = "This ranking is out of date. rlhp score works it out again." if stale else ""
        literal(f"{standing(progress)} {advice}", faint=True)
    given.progress(
        min(progress.labels / progress.label_budget, 1.0), tally(progress.labels, progress.label_budget, "labels")
    )
    read.progress(
        progress.steps / progress.step_budget, f"{progress.steps:,} of {progress.step_budget:,} {progress.unit}"
    )
    if summary != st.session_state["ranking-shown"] and newer.button("Show the newer ranking", type="primary"):
        st.rerun()


def _show_summary(summary: Summary) -> None:
    ours, length, order = st.columns([1, 1, 2], border=True)
    ours.metric("Held-out accuracy", "Unknown" if summary.accuracy is None else f"{summary.accuracy:.0%}")
    ours.caption(f"From {READS[summary.reads]}, on decisive labels that the fit had not seen.")
    length.metric(
        "Episode length alone", "Unknown" if summary.length_accuracy is None else f"{summary.length_accuracy:.0%}"
    )
    length.caption("On the same labels. The reward should do better.")
    order.metric(
        "The order",
        "Too early to tell" if summary.stability is None else "Settled" if is_settled(summary) else "Still changing",
    )
    order.caption(how_stable(summary))
    for omission in omissions(summary):
        st.warning(omission)


def _show_episodes(ranked: list[Ranked], labels: int) -> None:
    rank = {one.key: at for at, one in enumerate(ranked, 1)}
    ends = [side(one.curve) for one in ranked for side in (min, max)]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        order = st.selectbox("Order", ORDERS, width=190)
        shown = {ORDERS[1]: ranked[::-1], ORDERS[2]: sorted(ranked, key=lambda one: -one.std)}.get(order, ranked)
        if (
            not all(one.has_video for one in ranked)
            and st.selectbox("Episodes", ("All", "With video"), width=150) != "All"
        ):
            shown = [one for one in shown if one.has_video]
        pages = max(-(-len(shown) // EPISODES_A_PAGE), 1)
        page = st.number_input("Page", 1, pages, width=150, key=f"page-{order}-{pages}")
        st.caption(f"Page {page:,} of {pages:,} · {len(shown):,} episodes · labels used: {labels:,}", width="content")
    several_tasks = len({one.task for one in ranked}) > 1
    clips = [
        {
            "url": f"/studio/episodes/{one.key}.mp4",
            "title": f"{rank[one.key]:,}. Episode {one.name}\n{one.score:+z.1f} ± {one.std:.1f} · {one.steps:,} steps"
            + (f"\n{one.task}" if several_tasks else ""),
            "rewards": one.curve,
            "spread": [0] * len(one.curve),
        }
        for one in shown[(page - 1) * EPISODES_A_PAGE : page * EPISODES_A_PAGE]
    ]
    mount("gallery", {"clips": clips, "range": [min(ends), max(ends)], "wide": True}, key="episodes")
    st.caption(
        "A score is in log-odds, against an average episode of the same task, with its standard deviation. "
        "It is the mean of the rewards that are drawn under the video."
    )
