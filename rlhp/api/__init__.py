"""The functions that `rlhp.__all__` names."""
