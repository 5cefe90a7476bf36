"""The run folder and everything stored in it. All SQL lives here."""
