"""Small tasks such as researchers write for themselves. From `benchmarks/`, name one as `--env everyday:Marker`."""

from .blind import BlindCistern, BlindDelivery, BlindMarker, BlindRecycling
from .kept_aside import Barrel, Baton, Convoy, Fingertip, Trail, Triangle, Winch
from .pucks import BlindErrand, Errand, Marker, Orbit
from .tuning import Antenna, Cistern, Parking, Puddle, Recycling, Spotlight, Waiter

# Fourteen tasks were written without knowledge of the reward model and, once final, split by one draw:
# `random.Random(20).sample(sorted(names), 7)` are kept aside. The puck tasks and the blind ones were not in the draw.
TUNING = ("Antenna", "Cistern", "Parking", "Puddle", "Recycling", "Spotlight", "Waiter")
KEPT_ASIDE = ("Barrel", "Baton", "Convoy", "Fingertip", "Trail", "Triangle", "Winch")

__all__ = [
    "KEPT_ASIDE",
    "TUNING",
    "Antenna",
    "Barrel",
    "Baton",
    "BlindCistern",
    "BlindDelivery",
    "BlindErrand",
    "BlindMarker",
    "BlindRecycling",
    "Cistern",
    "Convoy",
    "Errand",
    "Fingertip",
    "Marker",
    "Orbit",
    "Parking",
    "Puddle",
    "Recycling",
    "Spotlight",
    "Trail",
    "Triangle",
    "Waiter",
    "Winch",
]
