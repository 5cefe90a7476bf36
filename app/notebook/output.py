"""The one place in the cell's output that the gatherer draws in."""

import html
from typing import Any

from rlhp.runs.progress import Progress
from rlhp.wording.progress import message, tally

GO_ON = "Run this cell again to go on from here."


class Output:
    """Updated in place. Clearing the cell would also remove its warnings, and an input box that came early."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, shown: Any, *, raw: bool = False, metadata: Any = None) -> None:
        from IPython.display import display

        if self._handle is None:
            self._handle = display(shown, raw=raw, metadata=metadata, display_id=True)
        else:
            self._handle.update(shown, raw=raw, metadata=metadata)

    def show_html(self, body: str, *, plain: str) -> None:
        wrapped = f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'  # a $ in someone's text is no formula
        self.show({"text/html": wrapped, "text/plain": plain}, raw=True)

    def show_ending(self, title: str, text: str) -> None:
        self.show_html(f"<p><b>{html.escape(title)}</b> {html.escape(text)}</p>", plain=f"{title} {text}")


def standing(progress: Progress) -> str:
    work = tally(progress.steps, progress.step_budget, progress.unit)
    return f"{tally(progress.labels, progress.label_budget, 'labels')}, {work}"


def ending(progress: Progress | None) -> tuple[str, str]:
    """What happened, and what to do next."""
    if progress is None:
        return "Labeling has ended.", "Your answers are stored."
    if progress.state == "finished" and progress.unit == "episodes read":
        return (
            message(progress),
            "The command rlhp score RUN lists the episodes, worst first, and rlhp export saves them.",
        )
    if progress.state == "finished":
        return message(progress), (
            "The run's video() shows the agent, and rlhp.load_policy(run) and rlhp.load_reward(run) give you the "
            "results. To teach it more, raise labels and run this cell again."
        )
    if progress.state == "failed":
        return (
            f"Failed at {standing(progress)}.",
            "Your answers are safe. Mend the cause below, and run this cell again.",
        )
    return f"Stopped at {standing(progress)}.", f"Your answers are safe. {GO_ON}"
