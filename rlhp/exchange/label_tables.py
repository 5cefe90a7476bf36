"""A table of labels that points into a file of episodes, or a data set."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from rlhp.errors import InputError, some
from rlhp.exchange import archives, tables
from rlhp.exchange.dates import read_time
from rlhp.exchange.tables import Row
from rlhp.storage.catalog import EpisodeName
from rlhp.storage.history import Label
from rlhp.storage.identity import clean_name
from rlhp.storage.transfer import Given
from rlhp.types import CHOICES, Choice, Clip, Episodes, size_of, window
from rlhp.video.probe import is_video

Side: TypeAlias = Literal["left", "right"]
Loader: TypeAlias = Callable[[], Clip]
Loaders: TypeAlias = Mapping[EpisodeName, Loader]
WINDOWS = ("left_episode", "left_start", "right_episode", "right_start", "steps")
WHOLE = ("left_clip", "right_clip")  # an export's columns: each names a whole entry of its clips.npz
COLUMNS = (*WINDOWS, "choice", *WHOLE, "p_left", "labeler", "created_at", "seconds", "excluded", "corrects")
BY_P_LEFT: dict[float, Choice] = {1: "left", 0: "right", 0.5: "tie"}
MOST_ROWS = 250_000
NOBODY = "imported"


@dataclass(frozen=True)
class LabelRow:
    given: Given
    excluded: bool
    label_id: float | None  # an export's


def loaders(episodes: Episodes) -> Loaders:
    return {number: functools.partial(episodes.clips.__getitem__, at) for at, number in enumerate(episodes.numbers)}


def read_labels(path: Path, episodes: Loaders, *, one_means: Side | None, export: bool = False) -> Iterator[LabelRow]:
    """An export's table is read by its clips' numbers, though it may name the episodes that they came from too."""
    size, count, seen = 0, 0, set()
    for count, (line, cells) in enumerate(tables.read_rows(path, COLUMNS), 1):
        row = {column: cell for column, cell in cells.items() if not (export and column in WINDOWS)}
        try:
            given = _label(row, episodes, one_means)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
        if count > MOST_ROWS:
            raise InputError(f"{path} has more rows than the limit of {MOST_ROWS:,}. Split it into parts.")
        for clip in (given.left(), given.right()) if "left_episode" in row else ():
            if (place := (clip.excerpt, len(clip))) not in seen:  # a few rows could cut any amount of clips
                seen.add(place)
                archives.require_size(f"With its clips, {path}", size := size + size_of(clip))
        yield LabelRow(given, is_set(row, "excluded"), number_in(row.get("label_id", "")))
    if not count:
        raise InputError(f"{path} has a header but no labels.")


def is_set(row: Row, column: str) -> bool:
    return row.get(column, "").lower() in ("1", "1.0", "true", "yes")


def clips_in(row: Row, episodes: Loaders) -> list[Loader]:
    if "left_clip" in row and "left_episode" not in row:
        return [episode_in(row, column, episodes) for column in WHOLE]
    return [_window(row, side, episodes) for side in ("left", "right")]


def _label(row: Row, episodes: Loaders, one_means: Side | None) -> Given:
    left, right = clips_in(row, episodes)
    name, corrects = (clean_name(tables.as_text(row.get(key, ""))) for key in ("labeler", "corrects"))
    when = time_in(row, "created_at")
    label = Label(
        name or NOBODY, _choice(row, one_means), when or 0, number_in(row.get("seconds", "")), corrects or None
    )
    label = replace(label, swapped=is_set(row, "swapped"))
    return Given(left, right, (label,), "undated row" if when is None else "row")


def episode_in(row: Row, column: str, episodes: Loaders) -> Loader:
    text = tables.as_text(row.get(column, ""))
    path = text.replace("\\", "/").removeprefix("./").split("/")
    tails = ("/".join(path[at:]) for at in range(max(len(path) - 1, 1)))  # a path may begin above the folder
    for name in (text, *([*tails, "/".join(path).rpartition(".")[0]] if is_video(path[-1]) else ())):
        if name in episodes:
            return episodes[name]
    if isinstance(next(iter(episodes)), str) and column in row:
        # A spreadsheet makes 7 of 007, and a file system may spell an accent in two characters.
        alike = [name for name in episodes if _plain(str(name)) == _plain(text)]
        if len(alike) != 1:
            raise ValueError(f"{column} is {text[:80]!r}, but the episodes are named {some(episodes)}")
        return episodes[alike[0]]
    if (number := whole_number(row, column)) not in episodes:
        numbers = sorted(name for name in episodes if isinstance(name, int))
        raise ValueError(f"{column} is {number}, but the episodes are numbered {some(numbers)}")
    return episodes[number]


def _plain(name: str) -> object:
    number = number_in(name)
    return tables.clean(name) if number is None else number


def _window(row: Row, side: str, episodes: Loaders) -> Loader:
    if not any(row.get(column) for column in ("left_start", "right_start", "steps")):
        return episode_in(row, f"{side}_episode", episodes)
    load, start, steps = (
        episode_in(row, f"{side}_episode", episodes),
        whole_number(row, f"{side}_start"),
        whole_number(row, "steps"),
    )
    episode = load()
    if not steps:
        raise ValueError("steps is 0, but a clip needs at least 1")
    if start + steps > len(episode):
        raise ValueError(
            f"the {side} clip runs from step {start} to {start + steps}, past the end of episode "
            f"{row[f'{side}_episode']}, which has {len(episode)} steps. Steps count from 0"
        )
    return lambda: window(load(), start, start + steps)


def number_in(text: str) -> float | None:
    try:
        number = float(unicodedata.normalize("NFKC", text).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def whole_number(row: Row, column: str) -> int:
    if column not in row:
        raise ValueError(
            f"there is no column {column}. A table needs {', '.join(WINDOWS)} and choice. "
            "To compare whole episodes, leave out both starts and steps"
        )
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", row[column])
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise ValueError(f"{column} is {text!r}, whose mark may be for thousands or for decimals. Write it without")
    number = number_in(text)
    if number is None or number < 0 or not number.is_integer():
        raise ValueError(f"{column} is {row[column][:40]!r}, but must be a whole number, 0 or more")
    return int(number)


def _choice(row: Row, one_means: Side | None) -> Choice:
    if "choice" not in row and "p_left" not in row:
        raise ValueError("there is no column choice or p_left. Add a choice of left, right, tie or skip")
    said, chance = row.get("choice", "").lower(), row.get("p_left", "")
    found = [choice for choice in CHOICES if choice == said]
    if chance:
        if (number := number_in(chance)) not in BY_P_LEFT:
            raise ValueError(f"p_left is {chance[:40]!r}, but must be 1, 0 or 0.5")
        found.append(BY_P_LEFT[number or 0])
    if (number := number_in(said)) in BY_P_LEFT and number is not None:
        if one_means or number == 0.5:
            found.append(BY_P_LEFT[number if one_means == "left" else 1 - number])
        elif not found:
            raise ValueError(
                f"choice is {said}, and tools disagree on which clip that means. "
                "Add --one-means left or --one-means right, or give a p_left column"
            )
    elif said not in CHOICES and (said or not found):
        raise ValueError(f"choice is {said[:40]!r}, but must be left, right, tie or skip")
    if len(set(found)) > 1:
        raise ValueError(f"choice is {said!r}, but p_left is {chance}. Make them agree")
    return found[0]


def time_in(row: Row, column: str) -> float | None:
    try:
        return read_time(text) if (text := row.get(column)) else None
    except ValueError as error:
        raise ValueError(f"{column} is {row[column][:40]!r}, {error}") from None
