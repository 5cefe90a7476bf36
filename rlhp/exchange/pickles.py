"""Read other people's pickles without running them.

Each name on the allow-list stands for an inert record that only keeps what the pickle hands it. Nothing is
imported, so a file that names the old `gym` opens without it, and even numpy gets only checked bytes.
"""

import contextlib
import fnmatch
import io
import pickle
import pickletools
from typing import Any

import numpy as np

from rlhp.errors import InputError

ALLOWED = (
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.*core.multiarray._reconstruct",
    "numpy.*core.multiarray.scalar",
    "numpy.*core.numeric._frombuffer",
    "numpy.random.*",
    "numpy.float[0-9]*",
    "numpy.*int[0-9]*",
    "gym.spaces.*",
    "gym.utils.seeding.*",
    "gymnasium.spaces.*",
    "torch.device",
    "torch.nn.modules.activation.*",
    "torch.optim.*",
    "stable_baselines3.common.running_mean_std.RunningMeanStd",
    "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
    "stable_baselines3.common.torch_layers.*",
    "stable_baselines3.common.vec_env.vec_normalize.VecNormalize",
    "imitation.data.types.*",
    "imitation.util.rollout.Trajectory",
    "imitation.policies.base.NormalizeFeaturesExtractor",
    "imitation.util.networks.RunningNorm",
    "rlhp.agents.adam.Adam",
    "rlhp.agents.extractors.NormalizingExtractor",
    "rlhp.learning.optimizer.Adam",
    "rlhp.learning.senses.Senses",
    "rlhp.zips.Adam",
    "_codecs.encode",
)


class NeedsTrust(InputError):
    """A file that can be read only by running code that it names."""

    def __init__(self, name: object, what: str) -> None:
        super().__init__(
            f"{name} needs {what}, which rlhp cannot rebuild without running code from the file. "
            "If you trust where it came from, add --trust (in Python, trust=True)."
        )


class Record:
    """Stands for an object, or for the result of a call. Its state becomes its attributes."""

    __slots__ = ("__dict__", "arguments", "state")
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> "Record":
        record = super().__new__(cls)
        record.arguments, record.state = arguments, None
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state
        if isinstance(state, dict):
            self.__dict__.update(state)


def full_name(thing: Any) -> str:
    """Where a class, or an object's class, was defined: for records and for real ones alike."""
    kind = thing if isinstance(thing, type) else type(thing)
    return f"{kind.__module__}.{kind.__name__}"


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, name: object, trust: bool) -> None:
        super().__init__(io.BytesIO(data))
        self._name, self._trust = name, trust

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return type(name, (dict,), {})
        allowed = any(fnmatch.fnmatchcase(f"{module}.{name}", pattern) for pattern in ALLOWED)
        if self._trust and not module.startswith("numpy.random"):  # its pickles change with every version
            with contextlib.suppress(ImportError, AttributeError):
                return super().find_class(module, name)
            if not allowed:
                raise InputError(f"{self._name} needs {module}.{name}, which is not installed. Install it first.")
        if not allowed:
            raise NeedsTrust(self._name, f"{module}.{name}")
        return type(name, (Record,), {"__module__": module})


def load(data: bytes, name: object, *, trust: bool = False) -> Any:
    """With `trust`, a pickle that names anything else is really unpickled."""
    # This walk proves that each length fits in the file. The unpickler would allocate first and ask later.
    for operation, argument, _ in pickletools.genops(data):
        if operation.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
            raise pickle.UnpicklingError(f"{operation.name} {argument} points outside the file")
    try:
        return _Reader(data, name, trust=False).load()
    except NeedsTrust:
        if not trust:
            raise
    return _Reader(data, name, trust=True).load()


def as_array(value: Any) -> np.ndarray:
    """The numbers that a pickled array, scalar or list stands for."""
    if isinstance(value, list | tuple):
        if any(isinstance(item, list | tuple) for item in value):  # shared lists can nest to any size
            raise ValueError("it has nested lists where an array was expected")
        return np.array([as_array(item) for item in value])
    if not isinstance(value, Record):
        return np.asarray(value)
    match type(value).__name__, value.arguments, value.state:
        case "_reconstruct", _, (_, shape, dtype, fortran, data):
            order = "F" if fortran else "C"
        case "_frombuffer", (data, dtype, shape, order), _:
            pass
        case "scalar", (dtype, data), _:
            shape, order = (), "C"
        case _:
            raise ValueError(f"it has a {full_name(value)} where an array was expected")
    if isinstance(data, Record):  # protocol 2 keeps bytes as text
        data = data.arguments[0].encode("latin-1")
    return np.frombuffer(data, as_dtype(dtype)).reshape(shape, order=order)  # type: ignore[call-overload]


def as_dtype(value: Any) -> np.dtype:
    dtype = np.dtype(str(value.arguments[0])).newbyteorder(value.state[1]) if isinstance(value, Record) else value
    if dtype.kind not in "biuf":
        raise ValueError(f"it has an array of type {dtype} where numbers were expected")
    return dtype
