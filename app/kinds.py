"""What the page and the studio offer for each kind of run."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlite_utils import Database

from rlhp.config.rules import KindName, is_python_object, traits
from rlhp.config.schema import Config, env_name
from rlhp.recordings import standing
from rlhp.runs.progress import Progress
from rlhp.storage import comparison, explanation
from rlhp.storage.folder import RunFolder
from rlhp.storage.kinds import stored_kind

Steps = list[tuple[str, str]]  # each a purpose, and how to go about it


@dataclass(frozen=True)
class Offers:
    views: tuple[str, ...]  # the owner's, beside Label, Review and Team
    controls: tuple[str, ...]  # in the studio's Manage
    subject: Callable[[Database, Config], str]  # on its card
    next_steps: Callable[[RunFolder, Config, Progress, bool], Steps]  # once it has finished; True in the studio
    resume_title: str = "Resume training"
    exports: tuple[str, ...] = ()  # files that its labels add to an export
    blind: bool = False  # labelers must not learn the folder's name
    has_own_page: bool = True  # `rlhp label` serves it
    is_explained: Callable[[Database, Config], bool] = explanation.is_current  # by the terms that are stored

    @property
    def takes_marks(self) -> bool:
        return "Steer" in self.views

    @property
    def fits_reward(self) -> bool:
        return "Reward" in self.views


def _after_training(folder: RunFolder, config: Config, _: Progress, in_studio: bool) -> Steps:
    see = [("See whether it worked, and what it learned", "Open Reward, above.")] * traits(config).takes_labels
    if in_studio:
        return [*see, ("Download it, teach it more, branch it or compare it", "Open Manage, above.")]
    run = shlex.quote(str(folder.path))
    more = f"--labels {2 * config.labels}" if traits(config).takes_labels else f"--steps {2 * config.steps}"
    if traits(config).takes_labels and config.labeler == "none":
        more += " --labeler browser"
    if is_python_object(env_name(config)):
        teach = "Raise the budget in Python, and call rlhp.train again."
    else:
        teach = f"rlhp train {run} {more}"
    steps = [*see, ("Keep the agent, the reward and the labels", f"rlhp export {run} DIR")]
    if folder.has_trainer():
        steps.append(("Teach it more, while this page is up", "In Progress, raise the label budget."))
    return [*steps, ("Teach it more, later" if folder.has_trainer() else "Teach it more", teach)]


def _after_ranking(folder: RunFolder, config: Config, progress: Progress, in_studio: bool) -> Steps:
    run, see = shlex.quote(str(folder.path)), ("See the episodes, worst first", "Open Ranking, above.")
    if in_studio:
        return [see, ("Download the scores, or give more labels", "Open Manage, above.")]
    more = (
        "In Ranking, raise the label budget."
        if folder.has_trainer()
        else f"rlhp label {run} --labels {2 * config.labels}"
    )
    steps = [see, ("Keep the scores and the labels", f"rlhp export {run} DIR")]
    return steps if progress.labels < progress.label_budget else [*steps, ("Give more labels", more)]


def _both_agents(db: Database, _: Config) -> str:
    agents = comparison.agents(db)
    return f"{agents.first.name} against {agents.second.name}"


OFFERS: dict[KindName, Offers] = {
    "teaching": Offers(
        ("Steer", "Reward", "Progress"),
        ("Teach it more", "Download", "Branch", "Study"),
        lambda _, config: env_name(config) or "Recordings",
        _after_training,
    ),
    "recordings": Offers(
        ("Ranking", "Reward"),
        ("Go on", "Download", "Add a folder", "Branch", "Study"),
        lambda *_: "Recordings",
        _after_ranking,
        "Resume",
        exports=("scores.csv",),
        is_explained=lambda db, config: standing.is_current(db, config) and bool(explanation.stored(db)),
    ),
    "comparing": Offers(
        ("Result",),
        ("Go on", "Study"),
        _both_agents,
        lambda *_: [("See how the agents compare", "Open Result, above.")],
        resume_title="Resume",
        blind=True,
        has_own_page=False,
    ),
}


def offers_of(db: Database, config: Config) -> Offers:
    found = OFFERS[stored_kind(db, config)]
    return found if traits(config).takes_labels else replace(found, views=("Progress",), controls=("Go on", "Download"))
