"""The Progress view's charts."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from rlhp.app.figures import running_accuracy, spread_out
from rlhp.storage.rounds import Round

HEIGHT = 220
COLOUR = "#4c80f0"


def _chart(points: list[dict[str, Any]]) -> alt.Chart:
    return alt.Chart(alt.InlineData(values=points), height=HEIGHT)


def accuracy_chart(hits: Sequence[float]) -> Any:
    chart = _chart(running_accuracy(hits))
    x = alt.X("label:Q", title="Labels predicted", axis=alt.Axis(tickMinStep=1), scale=alt.Scale(nice=False))
    share: dict[str, Any] = {"title": None, "axis": alt.Axis(format="%"), "scale": alt.Scale(domain=[0, 1])}
    band = chart.mark_area(opacity=0.2, color=COLOUR).encode(x, alt.Y("low:Q", **share), alt.Y2("high:Q"))
    line = chart.mark_line(color=COLOUR).encode(
        x, alt.Y("accuracy:Q", **share), tooltip=alt.Tooltip("accuracy:Q", format=".0%")
    )
    chance = _chart([{"chance": 0.5}]).mark_rule(strokeDash=[4, 4], color="gray").encode(alt.Y("chance:Q", **share))
    return band + line + chance


def return_chart(history: Sequence[Round], column: str) -> alt.Chart | None:
    points = [{"steps": one.steps, "return": value} for one in history if (value := getattr(one, column)) is not None]
    if not points:
        return None
    return (
        _chart([points[index] for index in spread_out(len(points))])
        .mark_line(color=COLOUR, point=alt.OverlayMarkDef(color=COLOUR, size=18))
        .encode(
            alt.X("steps:Q", title="Steps", axis=alt.Axis(format="~s")),
            alt.Y("return:Q", title=None, scale=alt.Scale(zero=False)),
            tooltip=[alt.Tooltip("steps:Q", format=","), alt.Tooltip("return:Q", format=",.1f")],
        )
    )


def labels_chart(times: Sequence[float]) -> alt.Chart:
    span = times[-1] - times[0]
    clock = "%b %d, %H:%M" if span > 86400 else "%H:%M" if span > 600 else "%H:%M:%S"
    return (
        _chart([{"time": times[index] * 1000, "labels": index + 1} for index in spread_out(len(times))])
        .mark_line(color=COLOUR, interpolate="step-after")
        .encode(
            alt.X("time:T", title="Time", axis=alt.Axis(format=clock, tickCount=5)),
            alt.Y("labels:Q", title=None, axis=alt.Axis(tickMinStep=1)),
        )
    )
