"""Do five marks remove a rare bad habit that the pairs left? And do five more pairs?

python benchmarks/marks.py [sac|ppo]
"""

import itertools
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tasks import Garden

import rlhp
from rlhp.agents.evaluation import actor_of
from rlhp.envs.recording import Recorder
from rlhp.storage import clips, marks
from rlhp.storage.folder import RunFolder

SEEDS, LABELS, MORE = range(10), 30, 5
STEPS = {"sac": 20_000, "ppo": 100_000}
EPISODES, WATCHED = 200, 100  # that are scored, and that the script watches at most
GONE, ARRIVES = 0.02, 0.9  # the habit is gone at this share of episodes, if the agent still gets across in that share
TEACHER = rlhp.SyntheticGatherer()


def episodes(run: Path, first_seed: int) -> Iterator[rlhp.Clip]:
    policy, env = rlhp.load_policy(run), Recorder(Garden(), np.random.default_rng(0))
    for seed in itertools.count(first_seed):
        yield env.play(actor_of(policy, deterministic=True), seed=seed).clip()


def score(run: Path) -> tuple[float, float]:
    """The shares of episodes that enter the bed, and that get across."""
    policy, envs = rlhp.load_policy(run), [Garden() for _ in range(EPISODES)]
    places = [np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])]
    for _ in range(Garden.STEPS):
        actions = policy.predict(places[-1], deterministic=True)[0]
        places.append(np.array([env.step(action)[0] for env, action in zip(envs, actions, strict=True)]))
    return float(Garden.in_bed(np.array(places)).any(0).mean()), float((places[-1][:, 0] > Garden.FAR_SIDE).mean())


def mark_the_bed(run: Path, rng: np.random.Generator) -> None:
    """Watch new episodes, as in Steer, and mark the first crossings as bad. Each end is up to a step out."""
    watched = itertools.islice(episodes(run, int(rng.integers(10**6, 10**9))), WATCHED)
    crossing = (clip for clip in watched if Garden.in_bed(clip.observations).any())
    with RunFolder.open(run).connect() as db:
        for clip in itertools.islice(crossing, MORE):
            inside = np.flatnonzero(Garden.in_bed(clip.observations[1:]))
            start, stop = inside[0] + rng.integers(-1, 2), inside[-1] + 1 + rng.integers(-1, 2)
            clip_id = clips.add_clip(db, clip, round_number=0)
            marks.add_mark(db, marks.Mark(clip_id, int(start), int(max(stop, start + 1)), False, "synthetic"))


def trial(agent: str, seed: int, scratch: Path) -> dict[str, tuple[float, float]]:
    """The marks make the step budget grow by itself. The pairs, and the true reward, are given the same steps."""
    task = {"env": "tasks:Garden", "episode_steps": Garden.STEPS, "agent": agent, "seed": seed}
    rlhp.train(scratch / "before", rlhp.Config(**task, labels=LABELS, steps=STEPS[agent]), gatherer=TEACHER)
    marked, paired = (shutil.copytree(scratch / "before", scratch / name) for name in ("marks", "pairs"))
    mark_the_bed(marked, np.random.default_rng(seed))
    steps = rlhp.train(marked, gatherer=TEACHER).config.steps
    rlhp.train(paired, rlhp.Config(labels=LABELS + MORE, steps=steps), gatherer=TEACHER)
    rlhp.train(scratch / "true reward", rlhp.Config(**task, algorithm="expert", steps=steps))
    return {name: score(scratch / name) for name in ("before", "marks", "pairs", "true reward")}


def main(agents: Sequence[str]) -> None:
    logging.disable(logging.WARNING)
    for agent in agents:
        results = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as scratch:
                results.append(trial(agent, seed, Path(scratch)))
        for name in results[0]:
            in_bed, across = np.array([one[name] for one in results]).T
            free = ((in_bed <= GONE) & (across >= ARRIVES)).sum()
            print(f"{agent}, {name}: {free} of {len(SEEDS)} seeds are free of the habit.", flush=True)
            print(f"  In the bed: mean {in_bed.mean():.1%}, {(100 * in_bed).round(1)}. Across: {across.min():.0%}+")


if __name__ == "__main__":
    main(sys.argv[1:] or list(STEPS))
