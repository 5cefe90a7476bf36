"""What a run can be doing, and the state that each activity counts as."""

from typing import Literal, TypeAlias, get_args

State: TypeAlias = Literal[
    "starting", "waiting", "fitting", "training", "paused", "stopping", "stopped", "failed", "finished"
]
_Starting: TypeAlias = Literal["exploring", "cloning"]
_Waiting: TypeAlias = Literal[
    "awaiting labels", "asking", "filming a pair", "filming the agent", "taking answers", "refitting", "awaiting data"
]
_Fitting: TypeAlias = Literal["fitting demonstrations", "reading episodes"]
_Stopped: TypeAlias = Literal["not running", "out of date", "no environment", "no episodes"]
Activity: TypeAlias = Literal[
    State, _Starting, _Waiting, _Fitting, _Stopped, "exploring past ties", "could not start", "out of pairs"
]
STATES: dict[Activity, State] = {
    **{state: state for state in get_args(State)},
    **dict.fromkeys(get_args(_Starting), "starting"),
    **dict.fromkeys(get_args(_Waiting), "waiting"),
    **dict.fromkeys(get_args(_Fitting), "fitting"),
    **dict.fromkeys(get_args(_Stopped), "stopped"),
    "exploring past ties": "training",
    "could not start": "failed",
    "out of pairs": "finished",
}
