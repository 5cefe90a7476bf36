"""Whether the spaces of new data, or of an environment, fit those that a run has."""

from rlhp.envs import spaces
from rlhp.storage import environment


def agree(stored: environment.Spaces | None, found: environment.Spaces, *, name: str) -> environment.Spaces:
    """The run's spaces once `found` has joined them. Refuses those that do not fit, showing both."""
    if stored is None:
        return found
    old, new = ((spaces.from_json(one.json[0]), spaces.from_json(one.json[1])) for one in (stored, found))
    if stored.inferred and found.inferred:
        widest = [spaces.widest(first, second) for first, second in zip(old, new, strict=True)]
        if None not in widest:
            return environment.Spaces([spaces.to_json(space) for space in widest if space is not None], inferred=True)
    elif stored.inferred and all(map(spaces.holds, new, old)):
        return found
    elif found.inferred and all(map(spaces.holds, old, new)):
        return stored
    spaces.require_same(old, new, owner="This run", name=name)
    return stored if found.inferred else found
