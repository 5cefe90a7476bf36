"""What can be wrong with a run, as `rlhp explain`, `rlhp status` and the page tell it."""

from typing import Literal, NamedTuple, TypeAlias

FindingKind: TypeAlias = Literal["no_pattern", "ties", "exploiting", "needs_steps"]


class Finding(NamedTuple):
    kind: FindingKind
    cause: str  # what was seen
    remedy: str
    steps: int = 0  # the step budget to go on with, if that is the next step

    @property
    def text(self) -> str:
        return f"{self.cause} {self.remedy}"

    def as_json(self) -> dict[str, str]:
        return {"kind": self.kind, "text": self.text}
