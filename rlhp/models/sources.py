"""The one loader for every SOURCE: a run, an export, or someone else's expert, wherever it is kept."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sqlite_utils import Database

from rlhp.agents.evaluation import Policy
from rlhp.config.merging import named_in, updated
from rlhp.config.rules import is_python_object
from rlhp.config.schema import ENVIRONMENT, Config
from rlhp.envs import spaces
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.envs.info import EnvInfo
from rlhp.errors import InputError
from rlhp.exchange import exports
from rlhp.experts import zoo
from rlhp.experts.expert import Expert, load_expert
from rlhp.interfaces import MakeAgent
from rlhp.models import checkpoints
from rlhp.models.checkpoints import Checkpoint
from rlhp.models.paths import on_disk
from rlhp.storage import rounds
from rlhp.storage.folder import RunFolder
from rlhp.storage.upgrades.settings import stored_settings
from rlhp.types import PathLike


@dataclass(frozen=True)
class RlhpSource:
    """A run or an export."""

    name: str
    settings: Mapping[str, Any]
    with_policy: Checkpoint | None
    with_reward: Checkpoint | None

    @classmethod
    def of_run(cls, name: str, folder: RunFolder, db: Database) -> Self:
        last = rounds.last_round(db)
        number, saved = checkpoints.newest(folder, last.number) if last else (0, None)
        fitted = Checkpoint.read(folder.fitted_reward) if folder.fitted_reward.exists() else None
        reward = fitted if fitted and fitted.about["after_round"] >= number else saved
        return cls(
            name, stored_settings(folder.config_file), saved, reward if reward and reward.part("reward") else None
        )

    @classmethod
    def of_round(cls, name: str, folder: RunFolder, number: int) -> Self:
        with folder.connect() as db:
            kept = [one.number for one in rounds.all_rounds(db) if one.number in folder.kept_rounds()]
        if number not in kept:
            others = f"It has those of rounds {', '.join(map(str, kept))}." if kept else "It has finished no round yet."
            raise InputError(f"{folder.path} has no agent of round {number}. {others}")
        saved = Checkpoint.read(folder.agent_of(number))
        return cls(name, stored_settings(folder.config_file), saved, saved if saved.part("reward") else None)

    @classmethod
    def of_export(cls, name: str, export: exports.Export) -> Self:
        policy, reward = (
            Checkpoint.read(export.path / file) if file in export.names else None
            for file in (exports.POLICY, exports.REWARD)
        )
        return cls(name, export.settings(), policy, reward)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """One model of an export, or a checkpoint."""
        saved = Checkpoint.read(path)
        settings = stored_settings(path.parent / exports.CONFIG) if exports.is_export(path.parent) else {}
        return cls(str(path), settings, *(saved if saved.part(name) else None for name in ("policy", "reward")))

    def require_agent(self) -> Checkpoint:
        if self.with_policy is None:
            hint = "" if self.settings.get("env") else " in an environment. rlhp score ranks recorded episodes"
            raise InputError(f"{self.name} holds no agent. A run has one once it has finished a round{hint}.")
        return self.with_policy

    def policy(self, env: tuple[str, EnvInfo] | None = None, agent: MakeAgent | None = None) -> Policy:
        if env:
            spaces.require_same(self.require_agent().spaces, env[1].spaces, owner="The policy", name=env[0])
            actions = self.require_agent().spaces[1], env[1].action_space
            if problem := spaces.other_range(*actions, owner="The policy", name=env[0]):
                raise InputError(problem)
        return self.require_agent().policy(agent)

    def agent_settings(self, _: Policy) -> dict[str, Any]:
        """Those under which a built-in agent can start from its weights, and looks as far ahead."""
        saved = self.require_agent()
        if is_python_object(saved.agent):
            return {}
        shape = {"net_arch": saved.about["net_arch"], "gamma": self.settings.get(saved.agent, {}).get("gamma")}
        return {saved.agent: shape | ({"activation": saved.about.get("activation")} if saved.agent == "ppo" else {})}


@dataclass(frozen=True)
class Sb3Source:
    """A Stable-Baselines3 zip, with whatever lies beside it."""

    files: zoo.ExpertFiles
    trust: bool

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"env": self.files.env, "env_kwargs": dict(self.files.env_kwargs)}

    def policy(self, env: tuple[str, EnvInfo] | None = None, agent: MakeAgent | None = None) -> Policy:
        if agent:
            raise InputError(f"{self.files.model} is a zip, which says itself what it is. Leave agent= out.")
        return load_expert(self.files, trust=self.trust, env=env)

    def agent_settings(self, expert: Policy) -> dict[str, Any]:
        assert isinstance(expert, Expert)
        found: dict[str, Any] = {"ppo": {"gamma": expert.gamma}}
        if (plain := expert.plain_actor()) and not plain.squashed:
            found["ppo"] |= {"net_arch": plain.net_arch, "activation": plain.activation}
        elif plain and plain.activation == "relu":
            found["sac"] = {"net_arch": plain.net_arch}
        return found


@contextlib.contextmanager
def open_source(source: PathLike, *, trust: bool = False) -> Iterator[RlhpSource | Sb3Source]:
    with on_disk(source) as path:
        run, _, number = str(path).rpartition("@")
        if not path.exists() and number.isdecimal() and RunFolder.at(run).exists:
            yield RlhpSource.of_round(str(source), RunFolder.open(run), int(number))
            return
        if not path.exists():
            raise InputError(
                f"{source} does not exist. A SOURCE is a run, an export, an SB3 zip, an RL Zoo folder or hf://org/name."
            )
        if RunFolder.at(path).exists or any(RunFolder.at(path).snapshots.glob("*.db")):
            folder = RunFolder.open(path)
            with folder.connect() as db:
                own = RlhpSource.of_run(str(source), folder, db)
            yield own
        elif exports.is_export(path):
            yield RlhpSource.of_export(str(source), exports.Export.open(path))
        elif path.suffix == ".safetensors":
            yield RlhpSource.of_file(path)
        else:
            yield Sb3Source(zoo.locate(path), trust)


@contextlib.contextmanager
def playing(
    source: PathLike, settings: Mapping[str, Any], *, trust: bool, agent: MakeAgent | None = None
) -> Iterator[tuple[Policy, EnvFactory, EnvInfo]]:
    """The source's policy, checked against its own environment with `settings` laid over it."""
    if other := sorted(set(named_in(settings)) - {*ENVIRONMENT, "reward.terms"}):
        raise InputError(f"{other[0]} has no effect on a trained agent. Here you can set {', '.join(ENVIRONMENT)}.")
    with open_source(source, trust=trust) as trained:
        if isinstance(trained, RlhpSource):
            trained.require_agent()
        config = updated(
            Config(**{key: trained.settings[key] for key in ENVIRONMENT if key in trained.settings}), settings
        )
        if config.env is None:
            trained.policy(agent=agent)  # a file that is no model at all is the greater problem
            raise InputError(f"{source} does not say which environment it is for. Name it with: --env ID")
        env_factory = EnvFactory.of(config, named=ENVIRONMENT if trust else settings)
        with inspected(env_factory) as env_info:
            yield trained.policy((env_factory.name, env_info), agent), env_factory, env_info
