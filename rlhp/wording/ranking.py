"""What is said of a ranking."""

import math
from collections.abc import Sequence

from rlhp.accuracy import in_words
from rlhp.errors import some
from rlhp.storage.ranking import Confidence, Ranked, Summary

READS = {"terms": "your terms", "states": "states and actions", "video": "video", "both": "states, actions and video"}
FORECASTS = "answers in advance, without using any answer on the same episodes"
FEW = 20  # answers that are no tie. With fewer, even a clear taste may not show


def omissions(summary: Summary) -> list[str]:
    remarks = {
        "Episodes that are not ranked, since they have no video that can be read": summary.unranked,
        "Labels that are not used, since a video is gone and was not read with these settings": summary.unused,
    }
    missing = [f"{one} is missing, so its episodes are not ranked." for one in summary.absent]
    return [f"{remark}: {count:,}." for remark, count in remarks.items() if count] + missing


def headline(summary: Summary) -> str:
    if (found := summary.confidence) is None:
        return "How far to trust this order is not known until its episodes are read again."
    if not summary.complete:
        return f"This order is of the episodes that have been read so far ({summary.episodes:,})."
    if found.pattern == "none":
        return _without_pattern(found, summary.labels)
    if found.unplaced:
        return f"Not settled: new episodes have yet to be compared ({found.unplaced:,})."
    if found.settled:
        return "Settled: the answers support this order, and the latest ones hardly changed it."
    if found.pattern == "compared" and found.compared < summary.episodes:
        return "The answers agree on the episodes that were compared. The places of the others are only guesses."
    return "The answers show a pattern, but the order is not settled. More answers would sharpen it."


def _without_pattern(found: Confidence, labels: int) -> str:
    if not labels:
        return "No pair has been answered yet, so this order means nothing."
    if found.decisive < labels / 2 and found.decisive < FEW:
        return "Most answers are ties. The answers show no pattern, so this order means nothing."
    if found.decisive < FEW:
        return "The answers show no pattern yet: they are too few. Do not rely on this order."
    return "The answers show no pattern, so do not rely on this order."


def details(summary: Summary) -> list[str]:
    if (found := summary.confidence) is None:
        return []
    could = f"{found.comparable:,} of {summary.episodes + summary.unranked:,} episodes could be compared in a pair"
    were = (
        f"{could}, and you have compared {found.compared:,}."
        if found.comparable
        else f"Episodes compared: {found.compared:,}."
    )
    lines = [were] if summary.complete else []
    if 1 < found.comparable < summary.episodes and summary.labels >= math.comb(found.comparable, 2):
        lines.append(
            "That leaves no pair to ask. To learn more, add the videos of the other episodes, and import again."
        )
    if found.accuracy is None:
        return [*lines, "The accuracy is unknown: there are too few answers that are not ties."]
    lines.append(f"From {READS[summary.reads]}, the reward predicted {in_words(vars(found), FORECASTS)}")
    lines.append(f"Episode length alone predicts {found.length_accuracy:.0%} of those.")
    if found.stability is not None and found.pattern != "none":
        lines.append(f"The order before the latest answers has a rank correlation of {found.stability:.2f} with this.")
    return lines


def why(one: Ranked) -> str:
    """What is to become of an episode, and on what grounds."""
    chance = min(max(one.worst_chance or 0, 0.01), 0.99)
    grounds = f"By the answers, it is in its task's worst quarter with a chance of about {chance:.0%}."
    if one.worst_chance is None:
        grounds = "The answers are not enough to say whether it is among the worst."
    decided = {"keep": "You keep it. ", "drop": "You drop it. ", "undecided": "Proposed for dropping. " * one.proposed}
    return decided[one.verdict] + grounds


def what_to_drop(ranked: Sequence[Ranked]) -> str:
    if dropped := [one for one in ranked if one.drop]:
        by_verdict = sum(one.verdict == "drop" for one in dropped)
        reasons = {
            "by your verdict": by_verdict,
            "very likely in their task's worst quarter": len(dropped) - by_verdict,
        }
        why = ", and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        return f"To drop ({why}): {some(one.name for one in dropped)}."
    if any(one.proposed for one in ranked):
        return "Nothing is to be dropped: you have kept all that were proposed."
    if any(one.worst_chance is not None for one in ranked):
        return "Nothing is to be dropped yet: no episode is surely in its task's worst quarter."
    return "Nothing is to be dropped: the answers do not show which episodes are the worst."
