"""Every setting of a run: one model is the TOML file, `--set`, the Python API and the reference."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StrictInt,
    ValidationError,
)

from rlhp.config.rules import (
    BUILT_IN_REWARD,
    CHOOSES_AGENT,
    DEFAULT_REWARD,
    EXPECTS_MISTAKES,
    FITS_REWARD,
    HAS_EXPERT,
    IS_PPO,
    IS_SAC,
    NO_ENVIRONMENT,
    NOT_CROWD,
    NOT_LINEAR,
    NOT_SAC,
    TAKES_DEMOS,
    TAKES_LABELS,
    TAKES_STEPS,
    KindName,
    Rules,
    own,
)
from rlhp.errors import InputError

TeacherKind: TypeAlias = Literal[
    "perfect", "crowd", "stochastic", "mistaken", "skipping", "tying", "myopic", "human", "random"
]
PathOrUrl: TypeAlias = Annotated[
    str | None, BeforeValidator(lambda one: os.fspath(one) if isinstance(one, os.PathLike) else one)
]
OwnPart: TypeAlias = Annotated[str, Field(pattern=r"^<.{1,200}>$")]  # the name of a user's Python object
Layers: TypeAlias = Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)]
Device: TypeAlias = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=200)]
Kinds: TypeAlias = tuple[KindName, ...]
TEACHING: Kinds = ("teaching",)
WITH_RECORDINGS: Kinds = ("teaching", "recordings")
WITH_COMPARING: Kinds = ("teaching", "comparing")
EVERY_KIND: Kinds = ("teaching", "recordings", "comparing")
ENVIRONMENT_RULES = own(applies="new problem", kinds=WITH_COMPARING, describes="environment", shapes_clips=True)


def _is_no_file_name(text: str) -> str:
    if re.fullmatch(r"\S+\.(md|txt|html|pdf|docx)", text):
        raise ValueError('give the text itself, as with --set study.consent="$(cat FILE)"')
    return text


def _is_parameter(name: str | None) -> str | None:
    if name is not None and (name == "token" or not re.fullmatch(r"[\w.-]{1,64}", name)):
        raise ValueError("give the parameter's name alone, such as PROLIFIC_PID. It cannot be token")
    return name


def _is_link(link: str | None) -> str | None:
    if link is not None and not re.fullmatch(r"https?://\S+", link):
        raise ValueError("give a whole link, which starts with https://")
    return link


class Section(BaseModel):
    """A table of settings. Each follows the table's rules, but for those that its annotation gives with `own`."""

    rules: ClassVar[Rules] = Rules()
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class PpoSettings(Section):
    """The default agent. Names are Stable-Baselines3's, and the benchmarks hold the defaults."""

    rules = Rules("retrains", conditions=(TAKES_STEPS, IS_PPO), describes="learning")

    n_envs: Annotated[int, own(conditions=(TAKES_STEPS, NOT_SAC))] = Field(16, ge=1, le=1024)
    """Parallel environments. Unless you say, 1 with an agent of your own. If making one takes over 3 CPU-seconds, 4,
    and each takes four times the steps."""
    n_steps: int = Field(128, ge=2)
    """Steps of each environment between two updates. Unless you say, 64 in a new run that learns from labels alone in
    at most 200,000 steps."""
    batch_size: int = Field(256, ge=2)
    """Steps in a minibatch."""
    n_epochs: int = Field(8, ge=1)
    """Passes over each rollout. Unless you say, 6 where `ppo.n_steps` becomes 64."""
    learning_rate: Annotated[float, own(conditions=(IS_PPO,))] = Field(1.5e-3, gt=0)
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
    net_arch: Annotated[Layers, own(applies="never", conditions=(IS_PPO,))] = [64, 64]
    """Hidden layers of the policy, and of the value function."""
    activation: Annotated[Literal["relu", "tanh"], own(applies="never", conditions=(IS_PPO,))] = "relu"
    """Of those layers. Unless you say, a new run with an `expert` takes this, `net_arch` and `gamma` from it."""
    stagger: bool = True
    """Cut the environments' first episodes at different steps, so that every rollout holds all parts of an episode."""
    rewind: Annotated[bool, own(applies="next round", conditions=(TAKES_LABELS, IS_PPO))] = True
    """When labels change late, or a stretch is marked as bad, move the learning rate, the last layer and the
    action noise back towards their first values."""
    device: Annotated[Device, own(applies="next round", conditions=(IS_PPO,))] = "auto"
    """Where networks run. `auto` takes a GPU only for images, or for layers of 512 units or more."""


class SacSettings(Section):
    """The agent, where `agent` is `sac`. Names are Stable-Baselines3's, and the benchmarks hold the defaults."""

    rules = Rules("retrains", conditions=(CHOOSES_AGENT, IS_SAC), describes="learning")

    n_envs: Annotated[int, own(applies="never")] = Field(8, ge=1, le=1024)
    """Parallel environments. Unless you say, 4 if making one takes over 3 CPU-seconds."""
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
    net_arch: Annotated[Layers, own(applies="never")] = [128, 128]
    """Hidden layers of the actor, and of each critic."""
    device: Annotated[Device, own(applies="next round")] = "auto"
    """As `ppo.device`."""


class RewardSettings(Section):
    """The reward model."""

    rules = Rules("new problem", WITH_RECORDINGS, (FITS_REWARD, BUILT_IN_REWARD), describes="learning")

    kind: Annotated[
        Literal["random_features", "mlp"] | OwnPart,
        own(kinds=TEACHING, conditions=(TAKES_LABELS,), argument="reward_model"),
    ] = "random_features"
    """`random_features` finds a few readable terms, beside a smooth remainder, and suits tens to hundreds of labels.
    `mlp` is a trained ensemble, with a CNN for images: the field's baseline, for thousands of labels. Yours shows as
    `<its class>`."""
    members: int = Field(4, ge=1, le=64)
    """Models in the ensemble. The reward is their mean."""
    hidden: int = Field(64, ge=0, le=2048)
    """Random Fourier features of each member, or the units in each of an `mlp` member's three layers. 0 gives a
    linear reward, with no terms."""
    max_terms: Annotated[int, own(kinds=TEACHING, conditions=(TAKES_LABELS, DEFAULT_REWARD, NOT_LINEAR))] = Field(
        6, ge=0, le=16
    )
    """The most terms, such as a distance between two things, that a member of `random_features` may have."""
    ard: Annotated[bool, own(conditions=(TAKES_LABELS, DEFAULT_REWARD))] = True
    """Fit the prior variance of each input's features (automatic relevance determination). For `random_features`."""
    mistake_rate: Annotated[float, own(conditions=(TAKES_LABELS, EXPECTS_MISTAKES))] = Field(0.05, ge=0, lt=0.5)
    """The share of labels that the loss and the selector expect to be wrong."""
    observations: Annotated[
        list[Annotated[StrictInt, Field(ge=0)] | Name] | None, own(applies="refits", conditions=(TAKES_LABELS,))
    ] = None
    """The only parts of the observation that the reward may read, each by its index, its name or its key in a Dict. It
    still reads the action. By default all. `[]` leaves `reward.terms` alone, with no action either."""
    terms: Annotated[list[Name], own(conditions=(TAKES_LABELS, DEFAULT_REWARD), describes="task")] = Field(
        [], max_length=64
    )
    """Terms of your own, whose weights are learned: keys of each step's `info`, or columns of recorded episodes."""
    off: Annotated[list[str], own(applies="refits", kinds=TEACHING, conditions=(TAKES_LABELS, DEFAULT_REWARD))] = Field(
        [], max_length=64
    )
    """Terms that the agent is not paid for. The Reward view writes them. One of your own goes by its name."""
    keep_task: Annotated[
        float | None, own(applies="first round", kinds=TEACHING, conditions=(TAKES_LABELS, HAS_EXPERT), describes="run")
    ] = Field(None, gt=0, le=1)
    """With `expert`: the share of that agent's return on the environment's own reward to keep. The agent is then paid
    both rewards. Of a negative return, 0.9 allows one that is a tenth lower."""


class QuerySettings(Section):
    """Which pairs are asked, and when."""

    rules = Rules("next pairs", WITH_RECORDINGS, (TAKES_LABELS,), describes="learning")

    rounds: Annotated[int, own(applies="next round", kinds=TEACHING, conditions=())] = Field(24, ge=1)
    """Rounds of fitting and training that the step budget is cut into. A round is a whole number of rollouts,
    each of `ppo.n_envs` times `ppo.n_steps` steps (about 512 with SAC), so a short run has fewer."""
    selector: Annotated[Literal["mixed", "bald", "random"] | OwnPart, own(argument="selector")] = "mixed"
    """How pairs are chosen: `bald`, by the information that an answer should give; `random`; or `mixed`, which has
    some of each, and some among the clips that may be best, or the recorded episodes that may be worst.
    Yours shows as `<its name>`."""
    candidates: int = Field(64, ge=2, le=1024)
    """Clips that each pair is chosen from."""
    explore: Annotated[float | None, own(applies="first round", kinds=TEACHING)] = Field(None, ge=0, le=0.5)
    """The share of the step budget spent on varied random behaviour, for the first pairs. By default 0.04, or less
    where that would keep them waiting. Unless it is 0, each parallel environment explores for at least one clip, a
    built-in agent later takes detours, and SAC tries out plausible rewards."""
    warm_start: Annotated[bool, own(applies="first round", kinds=TEACHING, conditions=(TAKES_LABELS, IS_PPO))] = True
    """If labelers prefer episodes that end, start PPO as a rough clone of those that exploring met."""
    front_load: Annotated[bool, own(kinds=TEACHING)] = True
    """Ask for no labels in the last fifth of the steps, so that the agent can settle on the final reward."""
    second_opinion: float = Field(0.1, ge=0, le=1)
    """The share of pairs that also go to a second labeler, where there is one."""


class VideoSettings(Section):
    """Clips as people see them."""

    rules = Rules("next pairs", WITH_COMPARING, describes="task", shapes_clips=True)

    seconds: float = Field(1.5, gt=0, le=60)
    """The length of a clip. Unless you say, a new run makes it long enough for 12 steps, up to 8 seconds."""
    fps: Annotated[float | None, own(kinds=EVERY_KIND)] = Field(None, gt=0, le=100_000)
    """Steps in a second of real time. By default from a known suite's own clock, or else the environment's
    `render_fps`, or else 30."""
    quality: Literal["fast", "full"] = "fast"
    """`full` keeps the environment's own frame size, shadows and reflections, and every step."""
    timeout: Annotated[float, own(shapes_clips=False)] = Field(30, ge=1, le=86_400)
    """Seconds without a step after which the environment counts as hung, and the renderer starts again."""


class TeacherSettings(Section):
    """The synthetic teacher, for `labeler = "synthetic"`."""

    rules = Rules("next pairs", EVERY_KIND, (TAKES_LABELS,))

    kind: TeacherKind = "perfect"
    """How it answers. `crowd` errs and ties as real crowd workers did, mostly on close pairs. The others are B-Pref's
    six, a `human` who errs and ties at a fixed rate, and coin tosses."""
    rate: Annotated[float, own(conditions=(TAKES_LABELS, NOT_CROWD))] = Field(0.1, ge=0, le=0.9)
    """How often it errs or skips, or how readily it ties: see `rlhp.SyntheticGatherer`."""


class ImitationSettings(Section):
    """Learning from demonstrations."""

    rules = Rules("first round", conditions=(TAKES_DEMOS,))

    drop_time_feature: bool = False
    """Remove the demonstrations' last observation feature, which a time wrapper added."""
    pairs: Annotated[int, own(conditions=(TAKES_LABELS,))] = Field(32, ge=0, le=10_000)
    """Automatic pairs, each a demonstration's clip over an early agent's, that seed a run with labels."""


class DatasetSettings(Section):
    """Ranking recorded episodes, in a run with no environment."""

    rules = Rules(kinds=("recordings",), conditions=(NO_ENVIRONMENT,), describes="task")

    inputs: Literal["auto", "states", "video", "both"] = "auto"
    """What the reward reads; `states` includes the actions. `auto` takes all that there is, but with states, leaves
    out video that a tenth of the episodes lack."""
    encoder: str = Field("random", min_length=1, max_length=1000)
    """What turns a frame into features: `random` convolutions, or beside them a pretrained model, by its name on the
    Hub or its folder, such as `facebook/dinov2-small`. That needs the `vision` extra."""
    frames: int | None = Field(None, ge=1, le=4096)
    """The most frames of an episode that the encoder reads. By default 64, or 16 with a pretrained model."""
    cameras: Annotated[list[str], own(shapes_clips=True)] = []
    """The cameras that people and the reward see. By default, all."""
    clip_seconds: Annotated[float, own(shapes_clips=True)] = Field(0, ge=0, le=3600)
    """The length of the clips in a pair. 0 compares whole episodes."""


class StudySettings(Section):
    """A study with recruited people. Any of these makes the run one."""

    rules = Rules("at once", EVERY_KIND, (TAKES_LABELS,))

    quota: int | None = Field(None, ge=1, le=1000)
    """The pairs that each participant answers, beside practice pairs and checks. By default, 20."""
    raters: int = Field(1, ge=1, le=100)
    """The participants who answer each pair. Every answer counts against `labels`."""
    pairs: Annotated[PathOrUrl, own(kinds=WITH_RECORDINGS)] = None
    """A table of the pairs to ask, in place of those that rlhp would choose."""
    consent: Annotated[str, Field(max_length=100_000), AfterValidator(_is_no_file_name)] = ""
    """What participants agree to, in Markdown. By default, three sentences on what is stored."""
    practice: int | None = Field(None, ge=0, le=100)
    """The practice pairs that each gets. The study opens once you have made that many. By default, all there are."""
    checks: int | None = Field(None, ge=0, le=100)
    """The same, for attention checks."""
    reasons: bool = False
    """Ask why, after each answer."""
    key_frames: int = Field(0, ge=0, le=8)
    """Frames in a strip under each clip, evenly spaced."""
    id_parameter: Annotated[str | None, AfterValidator(_is_parameter)] = None
    """The parameter of the link that must hold a participant's id. By default `PROLIFIC_PID`, `workerId` or `id`, and
    someone who has none is given one."""
    finish_url: Annotated[str | None, Field(max_length=2000), AfterValidator(_is_link)] = None
    """Where a participant goes at the end. `{id}` and `{code}` in it are filled in. By default each is shown a code."""
    participants: int = Field(1000, ge=0, le=10_000)
    """The most who may join. 0 closes the study to newcomers."""


class Config(Section):
    """The settings of a run. On resuming, those that you give replace the stored ones, unless they merely repeat
    what you gave before the run's settings were edited."""

    env: Annotated[str | Callable[..., Any] | None, ENVIRONMENT_RULES] = None
    """A Gymnasium id, or `module:Id` for one that a module registers. In Python, also a factory or class."""
    env_kwargs: Annotated[dict[str, JsonValue], ENVIRONMENT_RULES] = {}
    """Keyword arguments for the environment."""
    wrappers: Annotated[list[str | dict[str, JsonValue]], ENVIRONMENT_RULES] = []
    """Wrappers, innermost first: `"module:Class"`, or `{ class = "module:Class", argument = 1 }`."""
    episode_steps: Annotated[int | None, ENVIRONMENT_RULES] = Field(None, ge=1)
    """Where an episode is cut off. By default the environment's own limit, or else 1,000."""
    subprocesses: Annotated[bool | None, own(applies="next round", conditions=(TAKES_STEPS,), describes="learning")] = (
        None
    )
    """Whether each parallel environment runs in a process of its own. By default other processes are used if it
    is slow, if its instances share state, or if a process can hold only one. The results are the same."""
    task: Annotated[str, own(applies="at once", kinds=EVERY_KIND, describes="task")] = ""
    """The instructions that labelers see."""
    observation_names: Annotated[list[Name], own(applies="at once", kinds=WITH_RECORDINGS, describes="task")] = []
    """A name for each number of the observation, in the order of a Dict's sorted keys. By default a Dict's keys, a
    known suite's own names, or `obs[3]`."""
    algorithm: Annotated[Literal["preferences", "expert", "bc", "gail"], own(applies="never")] = "preferences"
    """What the agent learns from. The command sets it, and a run keeps it."""
    agent: Annotated[
        Literal["ppo", "sac"] | OwnPart,
        own(applies="never", conditions=(CHOOSES_AGENT,), describes="learning", argument="agent"),
    ] = "ppo"
    """The RL algorithm. `sac` needs continuous actions, and learns a robot's task in far fewer steps. Yours shows as
    `<its class>`, and reads none of the `ppo` settings but `ppo.n_envs`."""
    labeler: Annotated[Literal["browser", "synthetic", "none"], own(kinds=EVERY_KIND, conditions=(TAKES_LABELS,))] = (
        "browser"
    )
    """Who answers: people in the page, a teacher that reads the environment's reward, or nobody."""
    labels: Annotated[int, own(applies="at once", kinds=EVERY_KIND, conditions=(TAKES_LABELS,))] = Field(
        100, ge=1, le=1_000_000
    )
    """The label budget. Skips, and the labels of someone who is left out, are not counted."""
    steps: Annotated[int, own(applies="at once")] = Field(100_000, ge=1, le=10**12)
    """The budget of environment steps. For BC, of demonstration steps drawn. It grows when labels change late."""
    seed: Annotated[int, own(applies="never", kinds=EVERY_KIND)] = Field(0, ge=0, lt=2**32)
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
    study: StudySettings = StudySettings()

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problems = {_key(problem): problem for problem in reversed(error.errors())}
            raise InputError("\n".join(_explain(*item) for item in reversed(problems.items()))) from None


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


def _rules(model: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, Rules]]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, Section):
            yield from _rules(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, replace(model.rules, **next((one for one in field.metadata if type(one) is dict), {}))


RULES = dict(_rules())
ENVIRONMENT = tuple(key for key, rules in RULES.items() if rules.describes == "environment")
LIVE = tuple(key for key, rules in RULES.items() if rules.applies == "at once")
REFITTING = tuple(key for key, rules in RULES.items() if rules.applies == "refits")
PARTS = {rules.argument: key for key, rules in RULES.items() if rules.argument}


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
