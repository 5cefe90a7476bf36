"""Did it work? The findings on a run that learns from labels. benchmarks/findings.py holds the thresholds."""

from collections.abc import Sequence
from statistics import fmean

from sqlite_utils import Database

from rlhp.accuracy import wilson_interval
from rlhp.config.schema import Config
from rlhp.envs import spaces
from rlhp.envs.names import plain_names
from rlhp.findings import Finding
from rlhp.storage import diagnosis, environment, explanation, labels, rounds
from rlhp.storage.diagnosis import Conduct, Event, Evidence

FEWEST, ENOUGH, MANY = 10, 30, 50  # labels: for a finding at the end, for one before it, and for the finer tests
MOST_DECISIVE, DECISIVE_SHARE = 8, 0.2  # answers, with which nearly all are still ties
EVIDENCE = 0.065  # nats, that each label after the FEWEST must bring
FEW_TIES = 1 / 3  # of the labels. A coin foresees a tie as well as any reward, so more would hide the evidence
HELD_OUT = 0.73  # an accuracy that leaves no doubt
PAST = 5.0  # nats
SHORTFALL, DOUBT, NOVELTY = 0.12, 1 / 3, 1.5
GO_ON = "Then resume this run, with the same command or with Resume in the studio. It keeps every label."


def findings_of(db: Database, config: Config) -> list[Finding]:
    """At most one: each is the cause of those after it."""
    found = _of_ties(db, config) or _of_the_past(db, config) or _of_pattern(db, config) or _of_the_agent(db, config)
    return [found] if found else []


def _of_ties(db: Database, config: Config) -> Finding | None:
    answers, decisive = sum(labels.totals(db)), labels.decisive(db)
    if answers < min(FEWEST, config.labels) or decisive > min(DECISIVE_SHARE * answers, MOST_DECISIVE):
        return None
    return Finding(
        "ties",
        "Nearly all answers are ties or skips, so there is little to learn from.",
        f"Answers that prefer a clip: {decisive} of {answers:,}. If no clip has come near what you want, prefer the "
        "one that comes nearer, however little, and change such ties in Review. Or start a new run from "
        "demonstrations, with --demos. If the clips are too short to tell apart, raise video.seconds.",
    )


def _of_the_past(db: Database, config: Config) -> Finding | None:
    past, stored = diagnosis.current_past(db), environment.stored_spaces(db)
    if not (past and stored) or past.nats < PAST:
        return None
    plain = plain_names(spaces.from_json(stored.json[0]))
    names = given if len(given := environment.names(db, config)) == len(plain) else plain
    return Finding(
        "no_pattern",
        "The answers seem to depend on something earlier in the episode, which the agent does not observe.",
        f"The best guess is whether {_in_words(past.event, names)}. Add what you judge by to the observation, such as "
        f"a flag for what is done already. {GO_ON}",
    )


def _in_words(event: Event, names: Sequence[str]) -> str:
    subject, values = ", ".join(names[at] for at in event.entries), ", ".join(f"{one:.3g}" for one in event.values)
    if event.kind == "after":
        return f"the episode is past step {event.values[0]:.0f}"
    if event.kind == "near":
        return f"({subject}) has been near ({values})"
    return f"{subject} has been {event.kind} {values}"


def _of_pattern(db: Database, config: Config) -> Finding | None:
    given = labels.totals(db)[0]
    if given < max(min(ENOUGH, config.labels), config.labels / 2, FEWEST) or _has_pattern(db, given):
        return None
    hidden = "reward.observations may hide what matters. " * (config.reward.observations is not None)
    more = "That is common early on, so go on labelling" if given < config.labels else "Give more labels"
    return Finding(
        "no_pattern",
        "The answers show little or no pattern in what the agent observes, so the reward is mostly a guess.",
        f"{hidden}{more}, and look for slips in Review. If you judge by something that the agent does not observe, add "
        f"that to the observation. {GO_ON}",
    )


def _has_pattern(db: Database, given: int) -> bool:
    """The search for terms flatters the leave-one-out accuracy, so that counts only where there is nothing better."""
    # Every model has the ending features, whose wide prior hides the evidence as well.
    is_telling = labels.decisive(db) >= (1 - FEW_TIES) * given and not labels.has_endings(db)
    if is_telling and (evidence := diagnosis.stored(db, Evidence)):
        return evidence.nats >= EVIDENCE * (evidence.labels - FEWEST)
    forecast = labels.forecast_hits(db)
    is_beyond_chance = bool(forecast) and wilson_interval(sum(forecast), len(forecast))[0] > 0.5
    return is_beyond_chance or len(held_out := labels.held_out_hits(db)) < FEWEST or fmean(held_out) >= HELD_OUT


def _of_the_agent(db: Database, config: Config) -> Finding | None:
    found, last = diagnosis.stored(db, Conduct), rounds.last_round(db)
    if not (found and last) or labels.totals(db)[0] < FEWEST or found.basis != explanation.basis_of(db, config):
        return None
    if found.shortfall > SHORTFALL:
        if last.steps < config.steps or config.reward.keep_task is not None:
            return None
        steps = max(2 * config.steps, Config().steps)
        return Finding(
            "needs_steps",
            "The agent earns less of the learned reward than the best clips that were labelled.",
            f"It needs more steps: raise the step budget, as with --steps {steps}.",
            steps,
        )
    # After few labels, the plausible rewards differ widely on an ending's worth, even where the agent is right.
    is_doubted = found.doubt >= DOUBT and (labels.totals(db)[0] >= MANY or not labels.has_endings(db))
    if config.expert or not (is_doubted or found.novelty >= NOVELTY):
        return None
    why = (
        "no labelled clip is much like what it does now"
        if found.novelty >= NOVELTY
        else "by other rewards that fit your answers as well, it falls far short"
    )
    return Finding(
        "exploiting",
        f"The agent earns well where the reward is unsure: {why}.",
        "Watch it. If that is not what you meant, give more labels, which will be on what it does now, or mark it "
        "as bad in Steer.",
    )
