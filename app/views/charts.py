"""The Progress view's charts, as Vega-Lite specifications.

Altair would write the same, but beside JupyterLab's packages its import takes seconds, which the first pair waits for.
"""

from collections.abc import Sequence
from typing import Any

from rlhp.app.views.figures import running_accuracy, spread_out
from rlhp.storage.rounds import Round

HEIGHT = 220
COLOUR = "#4c80f0"
Spec = dict[str, Any]


def _chart(points: list[dict[str, Any]], **spec: Any) -> Spec:
    return {"data": {"values": points}, "height": HEIGHT, **spec}


def _number(field: str, **channel: Any) -> Spec:
    return {"field": field, "type": "quantitative", **channel}


def accuracy_chart(hits: Sequence[float]) -> Spec:
    x = _number("label", title="Labels predicted", axis={"tickMinStep": 1}, scale={"nice": False})
    share = {"title": None, "axis": {"format": "%"}, "scale": {"domain": [0, 1]}}
    band = {
        "mark": {"type": "area", "opacity": 0.2, "color": COLOUR},
        "encoding": {"x": x, "y": _number("low", **share), "y2": {"field": "high"}},
    }
    line = {
        "mark": {"type": "line", "color": COLOUR},
        "encoding": {"x": x, "y": _number("accuracy", **share), "tooltip": _number("accuracy", format=".0%")},
    }
    chance = {
        "data": {"values": [{"chance": 0.5}]},
        "mark": {"type": "rule", "strokeDash": [4, 4], "color": "gray"},
        "encoding": {"y": _number("chance", **share)},
    }
    return _chart(running_accuracy(hits), layer=[band, line, chance])


def return_chart(history: Sequence[Round], column: str) -> Spec | None:
    points = [{"steps": one.steps, "return": value} for one in history if (value := getattr(one, column)) is not None]
    if not points:
        return None
    return _chart(
        [points[index] for index in spread_out(len(points))],
        mark={"type": "line", "color": COLOUR, "point": {"color": COLOUR, "size": 18}},
        encoding={
            "x": _number("steps", title="Steps", axis={"format": "~s"}),
            "y": _number("return", title=None, scale={"zero": False}),
            "tooltip": [_number("steps", format=","), _number("return", format=",.1f")],
        },
    )


def term_chart(points: Sequence[tuple[float, float]], *, of_episodes: bool) -> Spec:
    """A point for each labelled clip, or each recorded episode."""
    measure, paid = ("value for an episode", "Score") if of_episodes else ("number or distance, in a clip", "Reward")
    return _chart(
        [{"term": term, "reward": reward} for term, reward in points],
        height=150,
        mark={"type": "circle", "color": COLOUR, "size": 22},
        encoding={
            "x": _number("term", title=f"Its {measure}", scale={"zero": False}),
            "y": _number("reward", title=paid, scale={"zero": False}),
        },
    )


def labels_chart(times: Sequence[float]) -> Spec:
    span = times[-1] - times[0]
    clock = "%b %d, %H:%M" if span > 86400 else "%H:%M" if span > 600 else "%H:%M:%S"
    return _chart(
        [{"time": times[index] * 1000, "labels": index + 1} for index in spread_out(len(times))],
        mark={"type": "line", "color": COLOUR, "interpolate": "step-after"},
        encoding={
            "x": {"field": "time", "type": "temporal", "title": "Time", "axis": {"format": clock, "tickCount": 5}},
            "y": _number("labels", title=None, axis={"tickMinStep": 1}),
        },
    )
