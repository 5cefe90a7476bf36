"""Refuse work that cannot fit in this machine's memory."""

import resource
from dataclasses import dataclass

import psutil

from rlhp.errors import InputError

SHARE = 0.5  # of the machine's memory, for any one need


@dataclass(frozen=True)
class Need:
    size: int  # in bytes
    what: str
    keys: str  # the settings that lower it


def require_room(*needs: Need) -> None:
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    room = SHARE * min([psutil.virtual_memory().total, *(one for one in limits if one != resource.RLIM_INFINITY)])
    for need in needs:
        if need.size > room:
            raise InputError(
                f"{need.what} would take about {need.size / 10**9:,.1f} GB of memory, and the limit here is "
                f"{room / 10**9:,.1f} GB. Lower {need.keys}."
            )
