"""`reward.off`: terms that the agent is not paid for. They stay in the fit, so that nothing else takes their place."""

import pydantic

from rlhp.config.schema import RewardSettings
from rlhp.errors import InputError
from rlhp.rewards.terms.grammar import Term, Wave
from rlhp.rewards.terms.layout import Layout

TERM = pydantic.TypeAdapter(Term)


def code_of(term: Term) -> str:
    return TERM.dump_json(term).decode()


def switched_off(settings: RewardSettings, layout: Layout) -> dict[str, Term]:
    """By their codes, and without those that are the user's own."""
    found = {}
    for code in (one for one in settings.off if one not in settings.terms):
        try:
            found[code] = term = TERM.validate_json(code)
            if not {one.column if isinstance(one, Wave) else one for one in term.columns} <= layout.inputs.keys():
                raise ValueError
        except ValueError:
            raise InputError(
                f"reward.off has {code[:60]!r}, which is no term of this run. Switch terms off in the Reward view, "
                "or name one of reward.terms. To switch all on again, use: --set reward.off=[]"
            ) from None
    return found
