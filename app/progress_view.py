"""The Progress view: is it working, what has it learned, and the owner's controls."""

from typing import Any

import streamlit as st

from rlhp.app.charts import accuracy_chart, labels_chart, return_chart
from rlhp.app.desk import gallery_view
from rlhp.app.viewer import Viewer, literal, mount
from rlhp.errors import InputError
from rlhp.storage import labels, rounds, team
from rlhp.storage.database import get_meta, set_meta
from rlhp.storage.status import read_progress
from rlhp.storage.videos import Videos


def show_progress(viewer: Viewer) -> None:
    _show_trainer(viewer)
    _show_settings(viewer)
    _show_stages(viewer)
    _show_charts(viewer)
    _show_highlights(viewer)


@st.fragment(run_every=2)
def _show_trainer(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        progress, paused = read_progress(viewer.folder, db), get_meta(db, "paused", False)
    state, given, trained, switch = st.columns([4, 3, 3, 2], vertical_alignment="center")
    with state.container(gap=None):
        literal(f"Trainer: {progress.state}", bold=True)
        literal(progress.message, faint=True)
    given.progress(
        min(progress.labels / max(progress.label_budget, 1), 1.0),
        f"{progress.labels:,} of {progress.label_budget:,} labels",
    )
    trained.progress(
        min(progress.steps / progress.step_budget, 1.0), f"{progress.steps:,} of {progress.step_budget:,} steps"
    )
    switch.button(
        "Resume training" if paused else "Pause training",
        type="primary" if paused else "secondary",
        disabled=not paused and progress.state in ("stopped", "failed", "finished"),
        width="stretch",
        on_click=_set_paused,
        args=(viewer, not paused),
    )


def _set_paused(viewer: Viewer, paused: bool) -> None:
    with viewer.folder.connect() as db:
        set_meta(db, "paused", paused)


def _show_settings(viewer: Viewer) -> None:
    config = viewer.folder.read_config()
    with st.expander("Instructions and budgets"), st.form("settings", border=False):
        task = st.text_area("Instructions for labelers", config.task)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            label_budget = st.number_input("Label budget", 1, value=config.labels, step=10, width=180)
            step_budget = st.number_input("Step budget", 1, value=config.steps, step=10_000, width=180)
            saved = st.form_submit_button("Save", type="primary")
        if saved:
            try:
                viewer.folder.change_config({"task": task, "labels": label_budget, "steps": step_budget})
            except InputError as error:
                literal(str(error))
            else:
                later = " They apply when you next run `rlhp train` on this run."
                st.success("Saved." + later * (not viewer.folder.has_trainer()))


def _show_stages(viewer: Viewer) -> None:
    st.subheader("The agent, then and now", anchor=False)
    with viewer.folder.connect() as db:
        stages = {
            f"{stage.steps:,} steps, {stage.labels:,} labels": gallery_view(db, (stage.showcase or 0,))[0]
            for stage in Videos(viewer.folder).stages(db)
        }
    if not stages:
        st.info("No video yet. The agent is filmed after each round of a run that people label.")
        return
    *earlier, latest = stages
    with st.container(width=760):
        if len(earlier) > 1:
            earlier = [st.select_slider("Earlier stage", earlier)]
        clips = [stages[stage] | {"title": stage} for stage in earlier] + [
            stages[latest] | {"title": f"Latest: {latest}"}
        ]
        mount("gallery", {"clips": clips, "together": True}, key="stages")


@st.fragment(run_every=10)
def _show_charts(viewer: Viewer) -> None:
    with viewer.folder.connect() as db:
        hits, history, times = labels.forecast_hits(db), rounds.all_rounds(db), team.label_times(db)
    charts: list[tuple[str, str, Any]] = [
        (
            "New labels that the model predicted",
            "Each label is scored before it is trained on. The band is a 95% interval, and the dashed line is chance.",
            accuracy_chart(hits) if hits else None,
        ),
        (
            "Learned return",
            "What an episode earns from the reward model. The model changes too, so read the trend.",
            return_chart(history, "learned_return"),
        ),
        ("Labels over time", "Skips are not counted.", labels_chart(times) if times else None),
    ]
    if any(one.true_return for one in history):
        charts.append(
            (
                "True return",
                "The environment's own reward. Nothing is trained on it.",
                return_chart(history, "true_return"),
            )
        )
    st.subheader("Is it working?", anchor=False)
    for first in (0, 2):
        for column, (title, note, chart) in zip(st.columns(2), charts[first:], strict=False):
            with column.container(border=True, height="stretch"):
                st.markdown(f"**{title}**")
                if chart is None:
                    st.caption("Nothing to draw yet.")
                else:
                    st.altair_chart(chart, width="stretch")
                    st.caption(note)


def _show_highlights(viewer: Viewer) -> None:
    st.subheader("What has it learned?", anchor=False)
    with viewer.folder.connect() as db:
        found = [(one, gallery_view(db, (one.clip,))[0]) for one in rounds.highlights(db)]
    if not found:
        st.info("The clips that the reward model rates highest and lowest appear after the first round.")
        return
    st.caption(
        "Under each clip is the learned reward for each step, with the ensemble's spread as a band, all on one scale. "
        "If it pays well for something that you would not praise, the agent will learn that: "
        "label more, or check Review."
    )
    ends = [
        reward + side * spread
        for one, _ in found
        for reward, spread in zip(one.rewards, one.spread, strict=True)
        for side in (-1, 1)
    ]
    for kind, heading in (("best", "Rated highest"), ("worst", "Rated lowest"), ("latest", "The latest agent")):
        clips = [
            view
            | {
                "title": f"Mean reward {sum(one.rewards) / len(one.rewards):+.2f}",
                "rewards": one.rewards,
                "spread": one.spread,
            }
            for one, view in found
            if one.kind == kind
        ]
        if clips:
            st.markdown(f"**{heading}**")
            mount("gallery", {"clips": clips, "range": [min(ends), max(ends)]}, key=kind)
