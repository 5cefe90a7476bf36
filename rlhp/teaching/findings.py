"""Did it work? The findings on a run that learns from labels. benchmarks/findings.py holds the thresholds."""

from statistics import fmean

from sqlite_utils import Database

from rlhp.accuracy import wilson_interval
from rlhp.config.schema import Config
from rlhp.findings import Finding
from rlhp.storage import explanation, labels, rounds

FEWEST, ENOUGH, FOR_THE_PAST = 10, 30, 50  # labels: for a finding at the end, for one before it, and for the past
MOST_DECISIVE, DECISIVE_SHARE = 8, 0.2  # answers, with which nearly all are still ties
HELD_OUT, FORECAST = 0.73, 0.75  # accuracies that leave no doubt
SOUND, TO_JUDGE = 0.6, 20  # the least accuracy of a reward that is called sound, and the forecasts that it takes
PAST = 1.3  # nats
DISSENT, SHORTFALL = 0.15, 0.12
ADD_IT = "Then start the run again, with a larger label budget. It keeps every label."


def may_owe_to_the_past(db: Database) -> bool:
    return labels.totals(db)[0] >= FOR_THE_PAST and fmean(labels.forecast_hits(db) or [1]) < FORECAST


def findings_of(db: Database, config: Config) -> list[Finding]:
    """At most one: each is the cause of those after it."""
    found = _of_the_labels(db, config) or _of_the_agent(db, config)
    return [found] if found else []


def _of_the_labels(db: Database, config: Config) -> Finding | None:
    (given, skips), decisive = labels.totals(db), labels.decisive(db)
    if given + skips >= min(FEWEST, config.labels) and decisive <= min(DECISIVE_SHARE * (given + skips), MOST_DECISIVE):
        return Finding(
            "ties",
            f"{given + skips - decisive:,} of {given + skips:,} answers are ties or skips, so there is little to learn "
            "from. If no clip has come near what you want, prefer the one that comes nearer, however little, or start "
            "from demonstrations with --demos. If the clips are too short to tell apart, raise video.seconds.",
        )
    forecast, held_out = labels.forecast_hits(db), labels.held_out_hits(db)
    if given < max(min(ENOUGH, config.labels), FEWEST) or len(held_out) < FEWEST or fmean(held_out) >= HELD_OUT:
        return None
    if forecast and wilson_interval(sum(forecast), len(forecast))[0] > 0.5:
        return None
    return _no_pattern(config)


def _no_pattern(config: Config) -> Finding:
    hidden = " reward.observations may hide what matters." * (config.reward.observations is not None)
    return Finding(
        "no_pattern",
        "The answers show no pattern in what the agent observes: the reward predicts them no better than chance."
        f"{hidden} Look for slips in Review, or give more labels. If you judge by something that it does not observe, "
        f"add that to the observation. {ADD_IT}",
    )


def _of_the_agent(db: Database, config: Config) -> Finding | None:
    found, last = explanation.conduct(db), rounds.last_round(db)
    if not (found and last) or found.basis != explanation.basis_of(db, config):
        return None
    if found.past >= PAST:
        return Finding(
            "no_pattern",
            "The answers show little pattern in what the agent observes. They seem to depend on what happened earlier "
            "in the episode, which it does not see. Add that to the observation, such as a flag for what is done "
            f"already. {ADD_IT}",
        )
    if found.shortfall <= SHORTFALL and found.dissent >= DISSENT and not config.expert:
        return Finding(
            "exploiting",
            "The agent earns well where the reward is unsure: by other rewards that fit your answers as well, it has "
            "gained nothing. Give more labels, which will be on what it does now, or mark that as bad in Steer.",
        )
    if found.shortfall > SHORTFALL and last.steps >= config.steps and config.reward.keep_task is None:
        if len(forecast := labels.forecast_hits(db)) >= TO_JUDGE and fmean(forecast) < SOUND:
            return _no_pattern(config)  # the search for terms can flatter the leave-one-out accuracy, but no forecast
        steps = max(2 * config.steps, Config().steps)
        return Finding(
            "needs_steps",
            "The agent earns less of the learned reward than the best clips that were labelled. "
            f"It needs more steps: raise the step budget, as with --steps {steps}.",
            steps,
        )
    return None
