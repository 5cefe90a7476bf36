"""Small tasks such as researchers write for themselves. From `benchmarks/`, name one as `--env everyday:Marker`."""

from .pucks import BlindErrand, Errand, Marker, Orbit

__all__ = ["BlindErrand", "Errand", "Marker", "Orbit"]
