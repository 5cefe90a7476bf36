"""Experts, demonstrations, BC and GAIL."""
