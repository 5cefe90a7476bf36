"""Ten synthetic labelers: six are the `crowd` teacher, three toss coins, and one has it backwards.

Each pair goes to one of them. Accuracy is on 1,000 new pairs, against the true return.
"""

import argparse
import os
import tempfile

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
import gymnasium as gym
import numpy as np

import rlhp
from rlhp.config.schema import RewardSettings
from rlhp.envs.factory import EnvFactory
from rlhp.rewards.random_features import RandomFeatures
from rlhp.storage import clips, labels, queries, team
from rlhp.storage.folder import RunFolder
from rlhp.teaching.algorithms.datasets import EncodedClips
from rlhp.teaching.algorithms.weighed_fit import WeighedFit
from rlhp.types import OTHER_SIDE

CAREFUL, OTHERS = [f"careful {number}" for number in range(6)], ["coins 0", "coins 1", "coins 2", "backwards"]
CLIPS, STEPS = 300, 25


def played(env: gym.Env, rng: np.random.Generator) -> rlhp.Clip:
    """Random actions, each held for a few steps."""
    seen, acted, paid = [env.reset(seed=int(rng.integers(2**31)))[0]], [], []
    for step in range(lead := int(rng.integers(STEPS, 3 * STEPS))):
        acted.append(env.action_space.sample() if step % 5 == 0 else acted[-1])
        observation, reward, *_ = env.step(acted[-1])
        seen.append(observation)
        paid.append(reward)
    start = lead - STEPS
    return rlhp.Clip(np.array(seen[start:]), np.array(acted[start:]), False, true_rewards=np.array(paid[start:]))


def trial(name: str, seed: int, each: int) -> list[float]:
    config, rng = rlhp.Config(env=name), np.random.default_rng(seed)
    (env := EnvFactory.of(config, named=("env",)).make()).action_space.seed(seed)
    pool, unseen = ([played(env, rng) for _ in range(CLIPS)] for _ in range(2))
    with tempfile.TemporaryDirectory() as scratch, (folder := RunFolder.at(f"{scratch}/run")).claimed():
        folder.create(config)
        with folder.connect() as db:
            db.execute("PRAGMA synchronous = OFF")
            ids = [clips.add_clip(db, one, round_number=0) for one in pool]
            for at, who in enumerate(CAREFUL + OTHERS):
                teacher = rlhp.SyntheticGatherer("random" if "coins" in who else "crowd", seed=100 * seed + at)
                for left, right in (rng.choice(CLIPS, 2, replace=False) for _ in range(each)):
                    choice, query = (
                        teacher(pool[left], pool[right]),
                        queries.add_query(db, ids[left], ids[right], round_number=0),
                    )
                    labels.add_label(db, query.id, who, OTHER_SIDE[choice] if who == "backwards" else choice)
            given, pairs, accuracies = labels.training_set(db), rng.choice(CLIPS, (1000, 2)), []
            for way in ("weighed", "careful", "all"):
                net = RandomFeatures((env.observation_space, env.action_space), RewardSettings(), seed=seed)
                encoded = EncodedClips(db, net.encode)
                if way == "weighed":
                    WeighedFit(db, net, encoded)(given, (), ())
                else:
                    net.fit(encoded.dataset([one for one in given if way == "all" or one.labeler in CAREFUL]))
                ours, true = (
                    net.returns(list(map(net.encode, unseen))).numpy(),
                    [one.true_rewards.sum() for one in unseen],
                )
                gaps = np.diff(ours[pairs]) * np.diff(np.array(true)[pairs])
                accuracies.append(100 * (gaps > 0).sum() / (gaps != 0).sum())
            flagged = {who for who, one in team.reliabilities(db).items() if one.habit != "careful"}
    return [*accuracies, flagged >= set(OTHERS), len(flagged & set(OTHERS)), len(flagged & set(CAREFUL))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["Pendulum-v1", "everyday:Marker", "HalfCheetah-v5"])
    parser.add_argument("--each", type=int, nargs="+", default=[20, 50, 100], help="Answers of each labeler.")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    options = parser.parse_args()
    print("| Task | Each | Weighed | The six alone | Unweighed | All four flagged | Flagged | Careful ones flagged |")
    for name in options.envs:
        for each in options.each:
            found = np.array([trial(name, seed, each) for seed in options.seeds])
            cells = [f"{one:.1f}%" for one in found[:, :3].mean(0)]
            cells += [
                f"{one:.0f} of {most * len(found)}" for one, most in zip(found[:, 3:].sum(0), (1, 4, 6), strict=True)
            ]
            print(f"| {name} | {each} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
