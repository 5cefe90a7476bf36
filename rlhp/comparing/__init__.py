"""The kind of run in which people judge two agents."""
