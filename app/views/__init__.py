"""The views of a run's page."""
