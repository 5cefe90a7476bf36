"""What each setting declares: which runs use it, and when a change applies."""

import pytest

from rlhp import Config
from rlhp.config.derived import unused_because, uses
from rlhp.config.schema import RULES, keys


def test_every_setting_has_rules_and_its_conditions_name_settings():
    assert list(RULES) == [key for key, _ in keys()]
    assert {key for rules in RULES.values() for condition in rules.conditions for key in condition.on} < set(RULES)


def test_a_default_run_uses_all_but_the_settings_of_sac_of_recordings_and_of_an_expert():
    unused = {key for key in RULES if not uses(Config(env="Pendulum-v1"), key)}
    assert unused == {"reward.keep_task", *(key for key in RULES if key.startswith(("sac.", "dataset.")))}


@pytest.mark.parametrize(
    ("settings", "key", "reason"),
    [
        ({"algorithm": "expert"}, "labels", "algorithm is expert"),
        ({"algorithm": "expert"}, "reward.members", "algorithm is expert"),
        ({"algorithm": "gail"}, "reward.members", None),
        ({"algorithm": "gail", "agent": "sac"}, "sac.tau", "algorithm is gail"),
        ({"algorithm": "gail", "agent": "sac"}, "ppo.gamma", None),
        ({"algorithm": "bc"}, "ppo.gamma", "algorithm is bc"),
        ({"algorithm": "bc"}, "ppo.learning_rate", None),
        ({"agent": "sac"}, "queries.warm_start", "agent is sac"),
        ({"agent": "<DQN>"}, "ppo.gamma", "agent is <DQN>"),
        ({"agent": "<DQN>"}, "ppo.n_envs", None),
        ({"reward": {"kind": "mlp"}}, "reward.ard", "reward.kind is mlp"),
        ({"reward": {"hidden": 0}}, "reward.max_terms", "reward.hidden is 0"),
        ({"reward": {"kind": "<Own>"}}, "reward.mistake_rate", None),
        (
            {"reward": {"kind": "<Own>"}, "queries": {"selector": "random"}},
            "reward.mistake_rate",
            "reward.kind is <Own> and its queries.selector is random",
        ),
        ({"teacher": {"kind": "crowd"}}, "teacher.rate", "teacher.kind is crowd"),
    ],
)
def test_a_setting_without_a_use_says_which_other_is_the_cause(settings, key, reason):
    assert unused_because(Config(**settings), key) == reason


def test_a_setting_takes_its_tables_rules_but_for_its_own():
    assert [RULES[f"ppo.{key}"].applies for key in ("gamma", "device", "net_arch")] == [
        "retrains",
        "next round",
        "never",
    ]
    assert RULES["ppo.net_arch"].describes == "learning"
