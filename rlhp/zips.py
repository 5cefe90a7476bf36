"""The classes that a zip names when a user's callback saves the model.

Such a zip is loaded by `PPO.load` or `SAC.load`, which import each class by its module and name. So these say that
they live here, and this module and its names must stay, wherever their code moves.
"""

from rlhp.agents.adam import Adam
from rlhp.agents.policies import NormalizedPolicy
from rlhp.agents.sac_policy import NormalizedSACPolicy

__all__ = ["Adam", "NormalizedPolicy", "NormalizedSACPolicy"]

for pickled in (Adam, NormalizedPolicy, NormalizedSACPolicy):
    pickled.__module__ = __name__
