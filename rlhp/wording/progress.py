"""What is said of a run's progress."""

import shlex
from typing import Any

from rlhp.activities import Activity
from rlhp.runs.progress import Progress, Verdict

MESSAGES: dict[Activity, str] = {
    "starting": "Starting up.",
    "exploring": "Trying out the environment, for the first pairs.",
    "cloning": "Learning from the demonstrations.",
    "awaiting labels": "Waiting for {number} more {labels} before the next round.",
    "asking": "Asking for labels.",
    "filming a pair": "Filming the next pair.",
    "filming the agent": "Filming the final agent.",
    "taking answers": "Taking answers.",
    "refitting": "The ranking is updated after each answer.",
    "awaiting data": "{detail}",
    "fitting": "Fitting the reward to the labels.",
    "fitting demonstrations": "Fitting the reward to the demonstrations.",
    "reading episodes": "Reading the episodes.",
    "training": "Training the agent, round {number}.",
    "exploring past ties": "Looking for behaviour that is not a tie, round {number}.",
    "paused": "Paused from the page.",
    "stopping": "Saving, and then it stops.",
    "stopped": "Stopped. Every answer is saved, and running this again goes on from there.",
    "not running": "{idle}",
    "out of date": "{idle} The agent and its reward are out of date: {detail}.",
    "no environment": "It has no environment yet, which only an agent needs: rlhp fit learns the reward without.",
    "no episodes": "It has labels on recorded episodes, but not the episodes.",
    "failed": "{detail}",
    "could not start": "It could not start.",
    "finished": "Finished: {spent}.",
    "out of pairs": "Finished: every pair has been asked.",
}
WAYS_ON = {
    "command": "To go on, run: {command}",
    "python": "To go on, call rlhp.train on this run again, in Python.",
    "add an environment": "To train an agent, run: {command}",
    "import": "Point it to them with: {command}",
    "studio": "You can resume it in Manage.",
}


def message(progress: Progress) -> str:
    """What anyone who labels may read."""
    return MESSAGES[progress.activity].format(
        number=progress.number,
        labels="labels" if progress.number > 1 else "label",
        detail=progress.detail,
        spent=spent(progress),
        idle="The trainer is not running." if progress.unit == "steps" else "The run is stopped.",
    )


def advice(progress: Progress) -> str:
    """For the owner alone, since it names their folders."""
    if progress.activity == "could not start":
        return progress.detail
    way = progress.way_on
    return WAYS_ON[way.how].format(command=shlex.join(["rlhp", *way.arguments])) if way else ""


def standing(progress: Progress, *, beside_resume_button: bool = False) -> str:
    needless = beside_resume_button and progress.resumes_in_studio
    return f"{message(progress)} {'' if needless else advice(progress)}".strip()


def spent(progress: Progress) -> str:
    given = f"{progress.labels:,} label{'s' * (progress.labels != 1)}"
    if progress.unit != "steps":
        return given
    return f"{given} and " * bool(progress.labels) + f"{progress.steps:,} steps"


def verdict(found: Verdict) -> str:
    if found.winner:
        return f"{found.winner} is better. You may stop here: the interval holds whenever you do."
    return "Neither is clearly better so far." if found.answers else "There are no answers yet."


def for_player(progress: Progress, *, advice: str = "") -> dict[str, Any]:
    """As web/label.js and web/notebook.js read it."""
    shown = ("state", "task", "labels", "label_budget", "steps", "step_budget", "unit")
    return {key: getattr(progress, key) for key in shown} | {"message": message(progress), "advice": advice}


def tally(done: int, budget: int, unit: str | None) -> str:
    """A budget can be overspent, as by an import or a labeler who is put back."""
    return (f"{done:,}" if done > budget else f"{done:,} of {budget:,}") + (f" {unit}" if unit else "")
