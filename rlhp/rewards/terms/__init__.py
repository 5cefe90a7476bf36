"""The readable part of the default reward: what a term is, and the search for the few that the labels bear out."""
