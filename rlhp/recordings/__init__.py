"""The kind of run that ranks recorded episodes, with no agent and no environment."""
