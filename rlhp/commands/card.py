"""An export's README: what this is, and how it was made."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from rlhp.accuracy import in_words
from rlhp.commands.status import Status
from rlhp.comparing.result import Result
from rlhp.config.merging import flatten
from rlhp.config.rules import is_python_object
from rlhp.config.schema import PARTS, Config, env_name
from rlhp.exchange import exports, reward_file
from rlhp.models.paths import source_name
from rlhp.recordings import score_files
from rlhp.storage.explanation import Explanation
from rlhp.studies import report
from rlhp.wording import explanation as words

SIDES = "sides.csv"
ANONYMOUS = "Ids and names are replaced by pseudonyms. Their key is with the run's owner, and not in this folder."
CONTENTS = {
    exports.POLICY: "The agent, with its normalisation: `rlhp.load_policy(this_folder)`",
    exports.PLAIN_POLICY: "The same agent for SB3's `{agent}.load`, without rlhp. It takes raw observations",
    exports.REWARD: "The learned reward, with its normalisation: `rlhp.load_reward(this_folder{reward})`",
    reward_file.NAME: "The reward as a function that needs only NumPy, with its formula at the top",
    "scores.csv": "Each episode's score, worst first. `scores.parquet` has the same",
    "rewards.csv": "Each step's reward. An episode's mean is its score. `rewards.parquet` has the same",
    score_files.DROP_LIST: "The episodes to drop: by the owner's verdict, or surely in their task's worst quarter",
    score_files.EXCLUDED: "The flag with which `lerobot-train` leaves them out",
    score_files.DROP_SCRIPT: "Has LeRobot write a copy of the data set without them. It names the data set's folder",
    exports.VERDICTS: "Each verdict of keep or drop, with who gave it and when",
    exports.LABELS: "Each label, with who gave it and when",
    report.PARTICIPANTS: "How each participant of the study did",
    report.CONSENTS: "Each text that one of them agreed to",
    report.RESPONSES: "Each of their answers, with practice, checks and reasons",
    SIDES: "For each pair, whether its `left_clip` is the first agent's",
    exports.HISTORY: "The answers that were changed, corrected or retracted",
    exports.MARKS: "The stretches that were marked as good or bad",
    exports.CLIPS: "The labelled and marked clips' arrays",
    exports.FEATURES: "The features of the labelled episodes' frames",
    "episodes.npz": "Imported episodes or demonstrations",
    exports.METRICS: "Steps, labels and returns for each round",
    "reel.mp4": "The first agent beside the latest",
}
WRAP = """This agent sees the environment otherwise than Gymnasium gives it. Its `predict` takes care of that,
but to train it further in Stable-Baselines3, wrap the environment:

```python
env = {agent}.load("{zip}").policy.view.wrap(env)
model = {agent}.load("{zip}", env=env)
```"""


def _literal(text: str, language: str = "text") -> str:
    """A fenced block that nothing in the text can close."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def reward_section(found: Explanation | None, no_source: str | None) -> str:
    rows = [tuple(map(reward_file.remark, words.cells(one))) for one in found.terms] if found else []
    table = tabulate(rows, words.TITLES, "plain", disable_numparse=True)
    terms = f"{_literal(table)}\n\n{words.rest(found)} {words.READING}" if found and rows else ""
    return "\n\n".join(filter(None, [terms, no_source and f"There is no `{reward_file.NAME}`, since {no_source}."]))


def comparison_facts(found: Result) -> dict[str, str]:
    first, second = (source_name(one.name) for one in (found.agents.first, found.agents.second))
    rate = "unknown" if found.win_rate is None else "{:.0%} ({:.0%} to {:.0%})".format(found.win_rate, *found.interval)
    return {"Agents": f"{first} (the first) against {second}", "Win rate": f"{rate}, for the first"}


def study_section(facts: Mapping[str, str]) -> str:
    lines = (textwrap.fill(f"{title + ':':<13}{one}", 110, subsequent_indent=" " * 13) for title, one in facts.items())
    return _literal("\n".join(lines)) if facts else ""


def write_card(
    into: Path,
    config: Config,
    status: Status,
    *,
    labelers: Mapping[str, int],
    versions: Mapping[str, str],
    wrap: bool,
    sections: Sequence[str],
) -> None:
    facts = {
        "Environment": env_name(config) or "none",
        "Task": config.task or "not stated",
        "Learned by": config.algorithm,
        "Seed": config.seed,
        "Steps": f"{status['steps']:,} in {status['rounds']:,} rounds",
        "Labels": f"{status['labels']:,}, and {status['skips']:,} skips",
        "Labelers": ", ".join(f"{name} ({count:,})" for name, count in labelers.items()) or "none",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    if status["marks"]:
        facts["Marks"] = f"{status['marks']:,}"
    if status["episodes"]:
        facts["Episodes"] = f"{status['episodes']:,}, recorded"
        del facts["Environment"], facts["Steps"]
    if (into / SIDES).exists():
        del facts["Learned by"], facts["Steps"]
    if status["accuracy"] is not None:
        facts["Accuracy"] = in_words(status)
    own = [f"`{argument}=`" for argument, key in PARTS.items() if is_python_object(flatten(config)[key])]
    agent = re.sub(r"\W", "", config.agent) if is_python_object(config.agent) else config.agent.upper()
    reward = ", reward_model=..." if is_python_object(config.reward.kind) else ""
    parts = [
        "# Exported from rlhp",
        "![The first agent beside the latest](reel.gif)" if (into / "reel.gif").exists() else "",
        _literal("\n".join(f"{title + ':':<13}{value}" for title, value in facts.items())),
        "Labels under the name `synthetic` came from a script, not from a person." if "synthetic" in labelers else "",
        f"The run was given its own {' and '.join(own)} in Python. That code is not in this folder." if own else "",
        *sections,
        *(_literal(f"Finding: {textwrap.fill(one['text'], 100)}") for one in status["findings"]),
        "| File | What it is |\n|---|---|\n"
        + "\n".join(
            f"| `{name}` | {what.format(agent=agent, reward=reward)} |"
            for name, what in CONTENTS.items()
            if (into / name).exists()
        ),
        WRAP.format(agent=agent, zip=exports.PLAIN_POLICY) if wrap else "",
        "## Settings",
        _literal((into / exports.CONFIG).read_text(encoding="utf-8"), "toml"),
    ]
    (into / exports.CARD).write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")
