"""Everything that a run has made, in files that need no run."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from sqlite_utils import Database

from rlhp.agents.builtin import BuiltInPolicy
from rlhp.agents.evaluation import actor_of
from rlhp.agents.sb3_export import write_sb3_zip
from rlhp.commands import reward_source
from rlhp.commands.card import ANONYMOUS, SIDES, comparison_facts, reward_section, study_section, write_card
from rlhp.commands.status import read_status
from rlhp.comparing.result import result
from rlhp.config.derived import is_study
from rlhp.config.merging import updated
from rlhp.config.rules import is_python_object
from rlhp.config.schema import Config
from rlhp.envs.display import inspected
from rlhp.envs.factory import EnvFactory
from rlhp.envs.sizing import clip_steps
from rlhp.errors import InputError, RlhpError
from rlhp.exchange import exports, reward_file
from rlhp.exchange.pseudonyms import Names, salt_of
from rlhp.exchange.tables import write_csv
from rlhp.filming.renderer import Renderer
from rlhp.filming.worker import Job, film_stages, showcase_steps
from rlhp.models.checkpoints import Checkpoint
from rlhp.models.paths import source_name
from rlhp.models.sources import RlhpSource
from rlhp.recordings import score_files, scoring
from rlhp.recordings.recorded import Recorded
from rlhp.recordings.standing import is_current
from rlhp.storage import (
    catalog,
    clips,
    comparison,
    environment,
    explanation,
    files,
    participants,
    ranking,
    rounds,
    team,
)
from rlhp.storage.database import snapshot_read
from rlhp.storage.folder import RunFolder
from rlhp.storage.kinds import stored_kind
from rlhp.studies import report
from rlhp.types import Clip, PathLike, Track, untracked
from rlhp.video.reel import write_reel

log = logging.getLogger(__name__)


def export(run: PathLike, target: PathLike, *, anonymous: bool = False, track: Track = untracked) -> list[str]:
    """Every file shows the run at one moment, even while it trains. Returns their names."""
    config = (folder := RunFolder.open(run, or_comparison=True)).read_config()
    with (folder := RunFolder.open(run, or_comparison=is_study(config))).connect() as db:
        salt = salt_of(db) if anonymous else ""
    with (
        folder.connect() as db,
        exports.assembling(Path(target).expanduser(), environment.run_id(db), anonymous=anonymous) as into,
        _with_scores(folder, db, config, into, track) as recorded,
    ):
        own, names = RlhpSource.of_run(str(run), folder, db), Names.of(db, salt)
        count = exports.write_data(db, into, catalog.known(db) if recorded else None, names)
        RunFolder(into).write_config(public := _public(config, names))
        if anonymous:
            names.write_key(folder.path)
            (into / score_files.DROP_SCRIPT).unlink(missing_ok=True)  # it has a path of this machine
        no_source = (
            "it ranks episodes by more than terms of your own"
            if recorded and not (into / reward_file.NAME).exists()
            else None
        )
        if own.with_reward and not (into / reward_file.NAME).exists():
            own.with_reward.only("reward").write(into / exports.REWARD)
            if not (no_source := reward_source.why_none(own.with_reward)):
                reward_source.write_reward(into, own.with_reward, environment.names(db, config))
        wrap = False
        if own.with_policy:
            own.with_policy.only("policy").write(into / exports.POLICY)
            wrap = _write_zip(own.with_policy, into / exports.PLAIN_POLICY)
            _write_reel(folder, db, config, own.with_policy, into)
        found = explanation.stored(db) if own.with_reward or recorded else None
        said = [reward_section(found, no_source), *_write_study(db, config, into, names)]
        labelers = dict(sorted((names(name), count) for name, count in team.training_counts(db).items()))
        status, versions = read_status(folder, db), environment.stored_versions(db)
        write_card(into, public, status, labelers=labelers, versions=versions, wrap=wrap, sections=said)
        exports.write_manifest(db, into, labels=count, anonymous=anonymous)
        return sorted(path.name for path in into.iterdir())


def _public(config: Config, names: Names) -> Config:
    """Without this machine's paths, or the link that tells a platform that someone has finished."""
    places = {key: source_name(place) for key in ("demos", "expert") if (place := getattr(config, key))}
    study = {"pairs": config.study.pairs and source_name(config.study.pairs), "finish_url": None}
    study["consent"] = names.within(config.study.consent)
    return updated(config, places | {"task": names.within(config.task), "study": study})


def _write_study(db: Database, config: Config, into: Path, names: Names) -> list[str]:
    """Returns its parts of the card."""
    facts = report.facts(db, config.study) if participants.count(db) else {}
    if facts:
        report.write_tables(db, into, names)
        if not names.are_hidden:
            log.warning("The export holds the participants' ids and completion codes. To publish one, add --anonymous.")
    if comparison.stored(db):
        write_csv(into / SIDES, ("query_id", "first_is_left"), comparison.sides(db))
        facts |= comparison_facts(result(db))
    return [study_section(facts), ANONYMOUS * names.are_hidden]


@contextlib.contextmanager
def _with_scores(
    folder: RunFolder, db: Database, config: Config, into: Path, track: Track
) -> Iterator[Recorded | None]:
    """A run of recorded episodes has them ranked first, since that writes. Then the database is held at one moment."""
    recorded = Recorded(folder, db, config.dataset.cameras) if stored_kind(db, config) == "recordings" else None
    if recorded:
        recorded.note_listed(db)
    if recorded and scoring.has_answers(db):
        try:
            with scoring.fitted(folder, db, config, recorded, track) as publisher:
                ranked = publisher.publish()
                indices = {key: recorded.global_indices(entry) for key, entry in recorded.entries.items()}
                score_files.write_rewards(into, ranked, publisher.rewards(ranked), [indices[one.key] for one in ranked])
                if weights := publisher.own_weights():
                    reward_file.write_weights(into, weights)
        except InputError as error:
            ranked = ranking.worst_first(db) if is_current(db, config) else []
            log.warning("The export has no %s. %s", "rewards for each step" if ranked else "scores", error)
        if ranked:
            score_files.write_scores(into, ranked, recorded.datasets)
    with snapshot_read(db):
        yield recorded


def _write_zip(saved: Checkpoint, path: Path) -> bool:
    """Whether Stable-Baselines3 needs the environment wrapped, to train it further."""
    if not is_python_object(saved.agent):
        return write_sb3_zip(cast(BuiltInPolicy, saved.policy()), path)
    if saved.needs_agent:
        log.warning("The export has no %s, since the policy has classes of your own in it.", path.name)
    elif not saved.view.changes_nothing:
        log.warning(
            "The export has no %s, since it would mistake this environment's categories or whole numbers.", path.name
        )
    else:
        saved.own_algorithm().save(path)
    return False


def _write_reel(folder: RunFolder, db: Database, config: Config, newest: Checkpoint, into: Path) -> None:
    """From the run's own videos where it has them. Others are filmed now."""
    history = rounds.all_rounds(db)
    first = Checkpoint.read(folder.agent(1)) if folder.agent(1).exists() else None
    stages = [("First", (rounds.showcases(db) or history[-1:])[0], first), ("Latest", history[-1], newest)]
    with files.scratch_folder(into) as scratch:
        videos, shots = {}, []
        for title, stage, agent in stages:
            path = Path(scratch, f"{title}.mp4").absolute()
            taught = f", {stage.labels:,} labels" if stage.labels else ""
            videos[f"{title}: {stage.steps:,} steps{taught}"] = path
            try:
                path.write_bytes(folder.video(stage.showcase or 0).read_bytes())
            except FileNotFoundError:
                clip = clips.load_whole(db, stage.showcase) if stage.showcase else None
                shots.append(_Shot(path, clip, newest if stage.number == history[-1].number else agent))
        try:
            if shots:
                _film(config, shots, Path(scratch, "trial.mp4").absolute())
            write_reel([(title, path) for title, path in videos.items() if path.exists()], into / "reel")
        except (RlhpError, OSError) as error:
            for partial in into.glob("reel.*"):
                partial.unlink()
            log.warning("The export has no reel. %s", str(error).partition("\n\n")[0])


@dataclass(frozen=True)
class _Shot:
    """A stage's stored episode is replayed if it can be. Otherwise its agent plays, if that was kept."""

    path: Path
    clip: Clip | None
    agent: Checkpoint | None


def _film(config: Config, shots: list[_Shot], trial: Path) -> None:
    env_factory = EnvFactory.of(config, named=())
    with inspected(env_factory) as env_info:
        steps = showcase_steps(config.video, clip_steps(config, env_info))
        replayed = {shot.path: shot.clip for shot in shots if shot.clip and shot.clip.replay and env_info.replays}
        played = {shot.path: shot.agent.policy() for shot in shots if shot.agent and shot.path not in replayed}
        actors = {path: actor_of(policy, deterministic=True) for path, policy in played.items()}
        film = functools.partial(film_stages, replayed, actors, steps, config.seed)
        job = Job(env_factory, config.video, steps, env_info.episode_steps, trial, film=film)
        with Renderer(job, more_seconds=len(shots) * steps):
            pass
