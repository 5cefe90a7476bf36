"""Typed records as sentences, for the page, the notebook and the command."""
