"""Trained agents and rewards: checkpoints, and the loader for every SOURCE."""
