"""What the commands do that work on more than one kind of run."""
