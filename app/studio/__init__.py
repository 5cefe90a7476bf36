"""`rlhp studio`: a home for every run below a folder. All that it does, it does by running rlhp's own commands."""
