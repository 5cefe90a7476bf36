"""Studies with recruited people, on any kind of run."""
