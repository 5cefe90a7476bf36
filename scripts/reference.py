"""Write docs/reference.md from the code. A test fails when that file is out of date."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

import rlhp
from rlhp.api.models import Reward
from rlhp.cli.main import cli
from rlhp.config.schema import keys
from rlhp.sweeps.plan import SweepFile

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
NOT_CALLED = ("Clip", "Comparison", "QuerySelector", "Quit", "RewardModel", "RlhpError", "Undo")
INTRODUCTION = """# Reference

<!-- Written by `make reference`. Change the code's help and docstrings, not this file. -->

What is on this page is public, and changes only with an upgrade step in the [changelog](../CHANGELOG.md).
So are the `--json` keys, the `preferences` view and the files in [formats](formats.md). Everything else is internal.

## Commands

Exit codes: 0 done, 1 failed, 2 bad usage or input, 130 interrupted. `rlhp --version` prints the version.
"""
SETTINGS = """## Config keys

Give them in a TOML file with `--config`, one at a time with `--set ppo.gamma=0.98`, or in Python as
`rlhp.Config(ppo={"gamma": 0.98})`. Flags win over `--set`, which wins over the file.
A run stores them all in its `config.toml`.
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        header,
        ["---"] * len(header),
        *([" ".join(cell.replace("|", r"\|").split()) for cell in row] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def commands() -> dict[str, Any]:
    return typer.main.get_command(cli).commands  # type: ignore[attr-defined]


def command_sections() -> Iterator[str]:
    for name, command in commands().items():
        arguments = [one.metavar for one in command.params if one.param_type_name == "argument"]
        yield f"### `{' '.join(['rlhp', name, *arguments])}`\n\n{command.help}\n"
        rows = []
        for one in command.params:
            words = [one.opts[0]] * (one.param_type_name == "option") + [one.metavar] * bool(one.metavar)
            default = "" if one.default is None or one.default is False else f" By default, {one.default}."
            rows.append((f"`{' '.join(words)}`", one.help + default))
        yield table(("Argument", "Meaning"), rows)


def key_table(fields: Iterable[tuple[str, Any]]) -> str:
    rows = []
    for key, field in fields:
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{one}`' for one in choices)}." * bool(choices)
        rows.append(
            (f"`{key}`", "" if field.default is None else f"`{json.dumps(field.default)}`", field.description + listed)
        )
    return table(("Key", "Default", "Meaning"), rows)


def signature(thing: Any) -> str:
    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"]))


def prose(thing: Any) -> str:
    text, *listed = re.split(r"\n(?:Args|Attributes):\n", inspect.getdoc(thing) or "")
    entries = re.findall(r"^    (\w+): (.*(?:\n     .*)*)", "".join(listed), re.MULTILINE)
    return (
        f"{text.strip()}\n"
        + "\n" * bool(entries)
        + "".join(f"- `{name}`: {' '.join(said.split())}\n" for name, said in entries)
    )


def python_sections() -> Iterator[str]:
    for name in rlhp.__all__:
        thing = getattr(rlhp, name)
        if name == "Choice":
            yield f"### `rlhp.Choice`\n\nA gatherer's answer: {', '.join(f'`{one!r}`' for one in get_args(thing))}.\n"
            continue
        call = (dict.fromkeys(NOT_CALLED, "") | {"Config": "(**keys)"}).get(name)
        yield f"### `rlhp.{name}{signature(thing) if call is None else call}`\n\n{prose(thing)}"
        if name in ("RewardModel", "Run", "load_reward"):
            members = vars(Reward if name == "load_reward" else thing).items()
            rows = [
                (f"`.{key}{signature(member) if callable(member) else ''}`", prose(member))
                for key, member in members
                if not key.startswith("_")
            ]
            yield table(("Member", "Meaning"), rows)


def reference() -> str:
    sweeps = ["## Sweep files\n", key_table(SweepFile.model_fields.items())]
    return "\n".join(
        [INTRODUCTION, *command_sections(), SETTINGS, key_table(keys()), *sweeps, "## Python\n", *python_sections()]
    )


if __name__ == "__main__":
    PAGE.write_text(reference())
