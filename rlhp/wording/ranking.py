"""What is said of a ranking."""

from rlhp.recordings.standing import is_settled
from rlhp.storage.ranking import Summary

READS = {"states": "states and actions", "video": "video", "both": "states, actions and video"}


def omissions(summary: Summary) -> list[str]:
    remarks = {
        "Episodes that are not ranked, since they have no video that can be read": summary.unranked,
        "Labels that are not used, since a video is gone and was not read with these settings": summary.unused,
    }
    return [f"{remark}: {count:,}." for remark, count in remarks.items() if count]


def how_accurate(summary: Summary) -> str:
    if summary.accuracy is None or summary.length_accuracy is None:
        return "The accuracy is unknown: that takes two pairs or more, and one that is not a tie."
    return (
        f"From {READS[summary.reads]}, the reward predicts {summary.accuracy:.0%} of held-out labels. "
        f"Episode length alone predicts {summary.length_accuracy:.0%}."
    )


def how_stable(summary: Summary) -> str:
    if summary.stability is None:
        return "It is too early to tell whether more labels would change the order."
    moved = (
        f"the order before the last {summary.latest} has a rank correlation of {summary.stability:.2f} with this one"
    )
    if is_settled(summary):
        return f"More labels have stopped changing the order: {moved}."
    return f"Labels are still changing the order: {moved}."
