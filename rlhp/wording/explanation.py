"""What is said of a reward's terms."""

from rlhp.storage.explanation import Explained, Explanation

READING = (
    "A weight is the reward that a step gains for each unit of the term's number or distance, with its 95% interval. "
    "A share is of the reward's variation between clips."
)
TITLES = ("Term", "Weight", "Interval", "Share")


def cells(one: Explained) -> tuple[str, str, str, str]:
    interval = "" if one.low is None or one.high is None else f"{one.low:+z.3g} to {one.high:+z.3g}"
    return one.name, f"{one.weight:+z.3g}", interval, f"{one.share:.0%}"


def is_doubtful(one: Explained) -> bool:
    return one.low is not None and one.high is not None and one.low <= 0 <= one.high


def rest(found: Explanation) -> str:
    if not found.terms:
        return "No term stands out: all of the reward is in its smooth remainder, which has no words."
    return f"The share that no term explains is {found.unexplained:.0%}."
