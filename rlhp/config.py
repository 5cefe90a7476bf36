"""Every setting of a run: one model is the TOML file, `--set`, the Python API and the reference."""

import difflib
import functools
import math
import os
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from rlhp.errors import InputError, without_secrets
from rlhp.text import decode_text
from rlhp.traits import TRAITS, Traits

TeacherKind: TypeAlias = Literal[
    "perfect", "crowd", "stochastic", "mistaken", "skipping", "tying", "myopic", "human", "random"
]
PathOrUrl: TypeAlias = Annotated[
    str | None, BeforeValidator(lambda one: os.fspath(one) if isinstance(one, os.PathLike) else one)
]
OwnPart: TypeAlias = Annotated[str, Field(pattern=r"^<.{1,200}>$")]  # the name of a user's Python object
Layers: TypeAlias = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)]
Device: TypeAlias = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
# Each of `train`'s arguments for a user's part, with the setting that names it.
PARTS = {"agent": "agent", "reward_model": "reward.kind", "selector": "queries.selector"}
ENVIRONMENT = ("env", "env_kwargs", "wrappers", "episode_steps")  # the settings that make the environment
LIVE = ("task", "labels", "steps")  # those that the page edits, and that a running trainer takes up
ABOUT_LABELS = (
    *("labeler", "labels", "teacher.", "imitation.pairs", "reward.kind", "reward.mistake_rate"),
    *("queries.candidates", "queries.explore", "queries.second_opinion", "queries.selector"),
    *("queries.front_load", "queries.warm_start", "ppo.rewind", "reward.ard", "reward.max_terms"),
)
FOR_CLONING = ("ppo.learning_rate", "ppo.net_arch", "ppo.device")
USING_BALD = ("mixed", "bald")
SAC_ROLLOUT = 512
MOST_BYTES = 10**6  # of a settings file


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class PpoSettings(Section):
    """The default agent. Names are Stable-Baselines3's, and the benchmarks hold the defaults."""

    n_envs: int = Field(16, ge=1, le=1024)
    """Copies of the environment that step together. Unless you say, 1 with an agent of your own, and 4, with four
    times the steps each, where making one takes over 3 seconds of computing."""
    n_steps: int = Field(128, ge=2)
    """Steps of each copy between two updates. Unless you say, 64 in a new run that learns from labels alone in at most
    200,000 steps."""
    batch_size: int = Field(256, ge=2)
    """Steps in a minibatch."""
    n_epochs: int = Field(8, ge=1)
    """Passes over each rollout. Unless you say, 6 where `ppo.n_steps` becomes 64."""
    learning_rate: float = Field(1.5e-3, gt=0)
    """Adam's rate at the start. It falls linearly: over the last 30% of the step budget in a run that learns from
    labels alone, and otherwise over all of it."""
    gamma: float | None = Field(None, gt=0, lt=1)
    """The discount. By default it looks a tenth of an episode ahead, between 0.97 and 0.99; or where random actions
    often terminate one, a quarter, up to 0.996."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """The bias-variance trade-off of advantages."""
    clip_range: float = Field(0.2, gt=0)
    """How far an update may move the policy."""
    target_kl: float = Field(0.03, gt=0)
    """An update stops early once the policy has moved this far."""
    ent_coef: float = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    log_std_init: float = -0.3
    """The log of continuous actions' first standard deviation, as a share of half their range."""
    net_arch: Layers = [64, 64]
    """Hidden layers of the policy, and of the value function."""
    stagger: bool = True
    """Cut each copy's first episode at another step, so that every rollout holds all parts of an episode."""
    rewind: bool = True
    """When labels change late, or a stretch is marked as bad, wind back the learning rate, the last layer and the
    action noise."""
    device: Device = "auto"
    """Where networks run. `auto` takes a GPU only for images, or for layers of 512 units or more."""


class SacSettings(Section):
    """The agent, where `agent` is `sac`. Names are Stable-Baselines3's, and the benchmarks hold the defaults."""

    n_envs: int = Field(8, ge=1, le=1024)
    """Copies of the environment that step together. Unless you say, 4 where making one takes over 3 seconds of
    computing."""
    updates_per_step: float = Field(0.25, ge=0.02, le=64)
    """The critics' updates for each step in the environment. The actor has half as many. Raise it for a slow
    environment."""
    batch_size: int = Field(128, ge=2, le=65_536)
    """Steps in an update. A quarter of them are recent ones."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's rate at the start. It falls linearly over the step budget."""
    gamma: float = Field(0.98, gt=0, lt=1)
    """The discount."""
    n_steps: int = Field(3, ge=1, le=64)
    """Rewards in a critic's target (n-step returns)."""
    tau: float = Field(0.04, gt=0, le=1)
    """How far the target critics move at each of the actor's updates."""
    buffer_size: int | None = Field(None, ge=2048, le=10**9)
    """Steps in the replay buffer. By default 1,000,000, or as many as fit in 400 MB."""
    net_arch: Layers = [128, 128]
    """Hidden layers of the actor, and of each critic."""
    device: Device = "auto"
    """As `ppo.device`."""


class RewardSettings(Section):
    """The reward model."""

    kind: Literal["random_features", "mlp"] | OwnPart = "random_features"
    """`random_features` finds a few readable terms, beside a smooth remainder, and suits tens to hundreds of labels.
    `mlp` is a trained ensemble, with a CNN for images: the field's baseline, for thousands of labels. Yours shows as
    `<its class>`."""
    members: int = Field(4, ge=1, le=64)
    """Models in the ensemble. The reward is their mean."""
    hidden: int = Field(64, ge=0, le=2048)
    """Random Fourier features of each member, or the units in each of an `mlp` member's three layers. 0 gives a
    linear reward, with no terms."""
    max_terms: int = Field(6, ge=0, le=16)
    """The most terms, such as a distance between two things, that a member of `random_features` may have."""
    ard: bool = True
    """Fit the prior variance of each input's features (automatic relevance determination). For `random_features`."""
    mistake_rate: float = Field(0.05, ge=0, lt=0.5)
    """The share of labels that the loss and the selector expect to be wrong."""


class QuerySettings(Section):
    """Which pairs are asked, and when."""

    rounds: int = Field(24, ge=1)
    """Rounds of fitting and training that the step budget is cut into. A round is a whole number of rollouts,
    each of `ppo.n_envs` times `ppo.n_steps` steps (about 512 with SAC), so a short run has fewer."""
    selector: Literal["mixed", "bald", "random"] | OwnPart = "mixed"
    """How pairs are chosen: `bald`, by the information that an answer should give; `random`; or `mixed`, which has
    some of each, and some among the clips that may be best. Yours shows as `<its name>`."""
    candidates: int = Field(64, ge=2, le=1024)
    """Clips that each pair is chosen from."""
    explore: float | None = Field(None, ge=0, le=0.5)
    """The share of the step budget spent on varied random behaviour, for the first pairs. By default 0.04, or less
    where that would keep them waiting. Unless it is 0, each parallel environment explores for at least one clip, a
    built-in agent later takes detours, and SAC tries out plausible rewards."""
    warm_start: bool = True
    """If labelers prefer episodes that end, start PPO as a rough clone of those that exploring met."""
    front_load: bool = True
    """Ask for no labels in the last fifth of the steps, so that the agent can settle on the final reward."""
    second_opinion: float = Field(0.1, ge=0, le=1)
    """The share of pairs that also go to a second labeler, where there is one."""


class VideoSettings(Section):
    """Clips as people see them."""

    seconds: float = Field(1.5, gt=0, le=60)
    """The length of a clip. Unless you say, a new run makes it long enough for 12 steps, up to 8 seconds."""
    fps: float | None = Field(None, gt=0, le=100_000)
    """Steps in a second of real time. By default from a known suite's own clock, or else the environment's
    `render_fps`, or else 30."""
    quality: Literal["fast", "full"] = "fast"
    """`full` keeps the environment's own frame size, shadows and reflections, and every step."""
    timeout: float = Field(30, ge=1, le=86_400)
    """Seconds without a step after which the environment counts as hung, and the renderer starts again."""


class TeacherSettings(Section):
    """The synthetic teacher, for `labeler = "synthetic"`."""

    kind: TeacherKind = "perfect"
    """How it answers. `crowd` errs and ties as real crowd workers did, mostly on close pairs. The others are B-Pref's
    six, a `human` who errs and ties at a fixed rate, and coin tosses."""
    rate: float = Field(0.1, ge=0, le=0.9)
    """How often it errs or skips, or how readily it ties: see `rlhp.SyntheticGatherer`."""


class ImitationSettings(Section):
    """Learning from demonstrations."""

    drop_time_feature: bool = False
    """Remove the demonstrations' last observation feature, which a time wrapper added."""
    pairs: int = Field(32, ge=0, le=10_000)
    """Automatic pairs, each a demonstration's clip over an early agent's, that seed a run with labels."""


class DatasetSettings(Section):
    """Ranking recorded episodes, in a run with no environment."""

    inputs: Literal["auto", "states", "video", "both"] = "auto"
    """What the reward reads; `states` includes the actions. `auto` takes all that there is, but with states, leaves
    out video that a tenth of the episodes lack."""
    encoder: str = Field("random", min_length=1, max_length=1000)
    """What turns a frame into features: `random` convolutions, or a pretrained model's name on the Hub or its folder,
    such as `facebook/dinov2-small`. That needs the `vision` extra."""
    frames: int | None = Field(None, ge=1, le=4096)
    """The most frames of an episode that the encoder reads. By default 64, or 16 with a pretrained model."""
    cameras: list[str] = []
    """The cameras that people and the reward see. By default, all."""
    clip_seconds: float = Field(0, ge=0, le=3600)
    """The length of the clips in a pair. 0 compares whole episodes."""


class Config(Section):
    """The settings of a run. On resuming, those that you give replace the stored ones, unless they merely repeat
    what you gave before the run's settings were edited."""

    env: str | Callable[..., Any] | None = None
    """A Gymnasium id, or `module:Id` for one that a module registers. In Python, also a factory or class."""
    env_kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for the environment."""
    wrappers: list[str | dict[str, JsonValue]] = []
    """Wrappers, innermost first: `"module:Class"`, or `{ class = "module:Class", argument = 1 }`."""
    episode_steps: int | None = Field(None, ge=1)
    """Where an episode is cut off. By default the environment's own limit, or else 1,000."""
    subprocesses: bool | None = None
    """Whether each copy of the environment trains in a process of its own. By default other processes are used if it
    is slow, if its copies share state, or if a process can hold only one. The results are the same."""
    task: str = ""
    """The instructions that labelers see."""
    algorithm: Literal["preferences", "expert", "bc", "gail"] = "preferences"
    """What the agent learns from. The command sets it, and a run keeps it."""
    agent: Literal["ppo", "sac"] | OwnPart = "ppo"
    """The RL algorithm. `sac` needs continuous actions, and learns a robot's task in far fewer steps. Yours shows as
    `<its class>`, and reads none of the `ppo` settings but `ppo.n_envs`."""
    labeler: Literal["browser", "synthetic", "none"] = "browser"
    """Who answers: people in the page, a teacher that reads the environment's reward, or nobody."""
    labels: int = Field(100, ge=1, le=1_000_000)
    """The label budget. Skips, and the labels of someone who is left out, are not counted."""
    steps: int = Field(100_000, ge=1, le=10**12)
    """The budget of environment steps. For BC, of demonstration steps drawn. It grows when labels change late."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the environments, the networks and the choice of pairs."""
    demos: PathOrUrl = None
    """Demonstrations to imitate or to start from: a file, a folder or a URL. The run keeps a copy."""
    expert: PathOrUrl = None
    """A SOURCE whose policy the agent starts from."""
    ppo: PpoSettings = PpoSettings()
    sac: SacSettings = SacSettings()
    reward: RewardSettings = RewardSettings()
    queries: QuerySettings = QuerySettings()
    video: VideoSettings = VideoSettings()
    teacher: TeacherSettings = TeacherSettings()
    imitation: ImitationSettings = ImitationSettings()
    dataset: DatasetSettings = DatasetSettings()

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problems = {_key(problem): problem for problem in reversed(error.errors())}
            raise InputError("\n".join(_explain(*item) for item in reversed(problems.items()))) from None


def traits(config: Config) -> Traits:
    return TRAITS[config.algorithm]


def asks(config: Config) -> bool:
    """Whether the run asks for labels."""
    return traits(config).takes_labels and config.labeler != "none"


def learns_from_labels_alone(config: Config) -> bool:
    """If not, the agent may have skills that the labels could not teach it again."""
    return traits(config).takes_labels and not (config.demos or config.expert)


def label_budget(config: Config) -> int:
    return config.labels if traits(config).takes_labels else 0


def agent_section(config: Config) -> Literal["ppo", "sac"]:
    """The table that holds the agent's settings. BC and GAIL always train PPO's networks."""
    return "sac" if config.agent == "sac" and traits(config).demonstrations != "required" else "ppo"


def agent_settings(config: Config) -> PpoSettings | SacSettings:
    return config.sac if agent_section(config) == "sac" else config.ppo


def n_envs(config: Config) -> int:
    return agent_settings(config).n_envs


def rollout_steps(config: Config) -> int:
    """What a built-in agent collects between two looks at the run."""
    copies = n_envs(config)
    return copies * (config.ppo.n_steps if agent_section(config) == "ppo" else math.ceil(SAC_ROLLOUT / copies))


def uses(config: Config, key: str) -> bool:
    """Whether the run reads a setting at all."""
    return unused_because(config, key) is None


def unused_because(config: Config, key: str) -> str | None:
    """The setting that leaves this one without a use, as a clause."""
    has = traits(config)
    if key.startswith("dataset.") and config.env is not None:
        return f"env is {env_name(config)}"
    if (
        (key.startswith(ABOUT_LABELS) and not has.takes_labels)
        or (key.partition(".")[0] in ("agent", "sac") and has.demonstrations == "required")
        or (key.startswith("reward.") and not has.fits_reward)
        or (key.startswith("imitation.") and has.demonstrations == "refused")
        or (key.startswith(("ppo.", "subprocesses")) and key not in FOR_CLONING and not has.steps_environment)
    ):
        return f"algorithm is {config.algorithm}"
    if key == "teacher.rate" and config.teacher.kind == "crowd":
        return "teacher.kind is crowd"
    own_reward = key in ("reward.members", "reward.hidden") and is_python_object(config.reward.kind)
    if own_reward or (key in ("reward.ard", "reward.max_terms") and config.reward.kind != "random_features"):
        return f"reward.kind is {config.reward.kind}"
    if key == "reward.max_terms" and not config.reward.hidden:
        return "reward.hidden is 0"
    if (
        key == "reward.mistake_rate"
        and is_python_object(config.reward.kind)
        and config.queries.selector not in USING_BALD
    ):
        return f"reward.kind is {config.reward.kind} and its queries.selector is {config.queries.selector}"
    if key.startswith(("ppo.", "queries.warm_start")) and key != "ppo.n_envs" and is_python_object(config.agent):
        return f"agent is {config.agent}"
    section = "ppo" if key == "queries.warm_start" else key.partition(".")[0]
    if section in ("ppo", "sac") and section != agent_section(config):
        return f"agent is {config.agent}"
    return None


def is_python_object(name: str | None) -> bool:
    """Whether a stored name stands for a factory or a user's part, which the run could not keep."""
    return name is not None and name.startswith("<")


def needs_python(config: Config) -> bool:
    """Whether only a call that passes its objects again can resume the run."""
    settings = flatten(config)
    return any(is_python_object(settings[key]) for key in ("env", *PARTS.values()))


def env_name(config: Config) -> str | None:
    """What stands for the environment in files and messages. A factory is `<its name>`."""
    if config.env is None or isinstance(config.env, str):
        return config.env
    return f"<{getattr(config.env, '__name__', type(config.env).__name__).strip('<>')}>"


def keys(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its pydantic field."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, Section):
            yield from keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def flatten(config: Config) -> dict[str, Any]:
    """Each dotted key with its value, as JSON that may be handed on."""
    plain = without_url_secrets(config).model_copy(update={"env": env_name(config)}).model_dump(mode="json")
    return {key: functools.reduce(dict.__getitem__, key.split("."), plain) for key, _ in keys()}


def changed_keys(config: Config) -> list[str]:
    """The dotted keys that differ from their defaults."""
    defaults = flatten(Config())
    return [key for key, value in flatten(config).items() if value != defaults[key]]


def named_in(settings: Mapping[str, Any]) -> list[str]:
    """The dotted keys that some settings give."""
    parts = ((key, *key.partition(".")) for key, _ in keys())
    return [key for key, table, _, inner in parts if table in settings and (not inner or inner in settings[table])]


def without_url_secrets(config: Config) -> Config:
    places = {key: without_secrets(place) for key in ("demos", "expert") if (place := getattr(config, key))}
    return config.model_copy(update=places)


def _key(problem: Mapping[str, Any]) -> str:
    """The setting at fault, without the list index or union member that pydantic appends."""
    path = ".".join(str(part) for part in problem["loc"])
    return next((key for key, _ in keys() if path.startswith(f"{key}.")), path)


def _explain(key: str, problem: Mapping[str, Any]) -> str:
    if problem["type"] == "model_type":
        inside = ", ".join(name for name, _ in keys() if name.startswith(f"{key}."))
        return f"{key} is a table of settings, not a value. Its keys are {inside}."
    if key == "env":
        return f"env cannot be {problem['input']!r}. Give an id, or the class or a function that makes the environment."
    if problem["type"] != "extra_forbidden":
        reason = problem["msg"].removeprefix("Value error, ")
        return f"{key} cannot be {problem['input']!r}: {reason[0].lower()}{reason[1:]}."
    value = problem["input"]
    if isinstance(value, dict) and value:
        key = f"{key}.{next(iter(value))}"
    spellings = defaultdict(list)
    for name, _ in keys():
        for spelling in {name, name.rpartition(".")[2]}:
            spellings[spelling].append(repr(name))
    nearest = difflib.get_close_matches(key.lower(), spellings, n=1, cutoff=0.5)
    hint = f"Did you mean {' or '.join(spellings[nearest[0]])}?" if nearest else "docs/reference.md lists them."
    return f"There is no setting {key!r}. {hint}"


class Whole(dict[str, Any]):
    """A table that takes the place of the one below it, where any other is laid over it."""


def whole(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`env_kwargs` is one setting, so giving it drops the arguments that it leaves out."""
    return {key: Whole(one) if key == "env_kwargs" and isinstance(one, dict) else one for key, one in settings.items()}


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    merged = Whole(base) if isinstance(base, Whole) else dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables and not isinstance(value, Whole) else value
    return merged


def updated(config: Config, changes: Mapping[str, Any]) -> Config:
    return Config(**merge(config.model_dump(), changes))


def parse_assignment(text: str) -> dict[str, Any]:
    """`ppo.gamma=0.9` as nested tables. The value is TOML, or else plain text."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, such as ppo.gamma=0.98, but got {text!r}.")
    value: Any
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except (ValueError, RecursionError):
        value = {"True": True, "False": False}.get(raw, raw)
    field = dict(keys()).get(key)
    if field is not None and field.annotation in (str, str | None) and not isinstance(value, str):
        value = raw
    return nested(key, value)


def nested(key: str, value: Any) -> dict[str, Any]:
    """One dotted key as tables."""
    if key == "env_kwargs":
        return whole({key: value})
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def read_toml(path: Path) -> dict[str, Any]:
    """Whichever editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise InputError(f"{path} is over the limit of 1 MB for a settings file. Check the path.")
        return tomllib.loads(decode_text(data, path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Lines look like: env = "Pendulum-v1"') from None


def read_settings(path: Path) -> dict[str, Any]:
    return checked(read_toml(path), path)


def checked(settings: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The settings of a file, unless one is wrong."""
    try:
        Config(**settings)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    return whole(settings)
