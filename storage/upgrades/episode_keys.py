"""The keys under which a run already knows the episodes of a data set that is imported again.

Format 2 knew a video by its size and its two ends, and a LeRobot episode by its rows, and numbered those that were
alike in order. Labels hold such keys for good, so each is tied to its episode's whole content when that is first read.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from rlhp.storage.catalog import Dataset, Known, RecordedEpisode, digest_of

END_BYTES = 2**16
LENGTH = len(digest_of())


def _former_key(dataset: Dataset, episode: RecordedEpisode) -> str:
    """Without the number."""
    if dataset.kind == "lerobot":
        return episode.key[:LENGTH]
    with Path(dataset.root, next(iter(episode.videos.values())).path).open("rb") as file:
        start, size = file.read(END_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - END_BYTES, 0))
        return digest_of(start, file.read(), str(size).encode())


def _place(episode: RecordedEpisode) -> object:
    return episode.rows and episode.name, [(span.path, span.size) for span in episode.videos.values()]


def with_known_keys(found: Dataset, known: Mapping[str, Known], listed: Iterable[Dataset], keys: set[str]) -> Dataset:
    """`listed` are the data sets as they were, and `keys` those of any other episodes that have labels."""
    if found.kind == "beside":
        return found
    before = {one.key: one for dataset in listed for one in dataset.episodes}
    digests = {key: one.digest for key, one in known.items() if one.digest}
    digests |= {key: one.digest for key, one in before.items() if one.digest}
    tied, untied = {digest: key for key, digest in digests.items()}, defaultdict(list)
    for key in (keys | set(before)) - set(digests) - found.keys:
        untied[key[:LENGTH]].append(key)
    former = {one.key: _former_key(found, one) for one in found.episodes} if untied else {}
    alike = Counter(former.values())

    def key_of(episode: RecordedEpisode) -> str:
        if episode.digest in tied:
            return tied[episode.digest]
        candidates = untied.get(former.get(episode.key, ""), [])
        if len(candidates) == 1 == alike[candidates[0]]:
            return candidates[0]
        return next(
            (key for key in candidates if key in before and _place(before[key]) == _place(episode)), episode.key
        )

    return replace(found, episodes=tuple(replace(one, key=key_of(one)) for one in found.episodes))
