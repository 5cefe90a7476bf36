"""A study in an export: its tables, and its part of the card. Those who withdrew are only counted."""

import statistics
from collections import Counter
from pathlib import Path

from sqlite_utils import Database

from rlhp.agreement import krippendorff_alpha
from rlhp.config.derived import quota_of
from rlhp.config.schema import StudySettings
from rlhp.exchange.dates import written_time
from rlhp.exchange.pseudonyms import Names
from rlhp.exchange.tables import write_csv
from rlhp.plurals import counted
from rlhp.storage import labels, participants, queries, team
from rlhp.studies import roster
from rlhp.studies.design import Load

PARTICIPANTS, RESPONSES, CONSENTS = "participants.csv", "responses.csv", "consents.csv"
RESPONSE_COLUMNS = "labeler use query_id left_clip right_clip choice expected swapped seconds reason created_at"


def write_tables(db: Database, into: Path, names: Names) -> None:
    """A completion code would lead back to its participant, as would their platform's record of when they came."""
    staying = [one for one in roster.roster(db) if one.status != "withdrew"]
    telling = ("code", "consented_at", "finished_at") if names.are_hidden else ()
    texts = {text: at for at, text in enumerate(dict.fromkeys(one.events["consented"].detail for one in staying), 1)}
    write_csv(
        into / CONSENTS, ("consent", "text"), [{"consent": at, "text": names.within(one)} for one, at in texts.items()]
    )
    rows = [
        one.row() | {"labeler": names(one.name), "consent": texts[one.events["consented"].detail]} for one in staying
    ]
    columns = [*(one for one in roster.COLUMNS if one not in telling), "consent"]
    write_csv(into / PARTICIPANTS, columns, sorted(rows, key=lambda row: str(row["labeler"])))
    gone, rows = participants.withdrawn(db), []
    for one in (one for one in participants.responses(db) if one.participant not in gone):
        said = {
            "labeler": names(one.participant),
            "reason": names.within(one.reason),
            "created_at": written_time(one.at),
        }
        rows.append(vars(queries.get_query(db, one.query_id)) | vars(one) | said)
    write_csv(into / RESPONSES, RESPONSE_COLUMNS.split(), rows)


def facts(db: Database, study: StudySettings) -> dict[str, str]:
    records, responses = roster.roster(db), participants.responses(db)
    states, counting = Counter(one.status for one in records), {one.name for one in records if not one.excluded}
    staying = [one for one in records if one.status != "withdrew"]
    live = {(one.query_id, one.labeler) for one in labels.training_set(db)}
    given = [one for one in responses if one.use == "pair" and (one.query_id, one.participant) in live]
    raters = Counter(Counter(one.query_id for one in given).values())
    shared = [{name: one[name] for name in counting & set(one)} for one in team.shared_answers(db)]
    alpha, flags = krippendorff_alpha(shared), Counter(flag for one in staying for flag in one.flags)
    most = Counter[str]()
    for (_, use), count in Counter((one.participant, one.use) for one in responses).items():
        most[use] = max(most[use], count)
    quotas = sorted({Load.read(one.events["instructed"].detail).pairs for one in records if "instructed" in one.events})
    quota = " or ".join(map(str, quotas or [quota_of(study)]))
    seconds = [one.seconds for one in given]
    minutes = [(one.events["finished"].at - one.events["consented"].at) / 60 for one in staying if one.pay != "no"]
    weighed = sum(one.name in counting and one.row()["weight"] < 1 for one in records)
    return {
        "Design": f"a quota of {quota} pairs, {most['practice']} for practice, {most['check']} checks; "
        f"raters for each pair, as last set: {study.raters}; "
        f"pairs {'from a fixed table' if study.pairs else 'chosen by rlhp'}; "
        "sides and order drawn for each participant",
        "People": f"{len(records):,} consented: {states['finished']:,} finished, {states['unfinished']:,} did not, "
        f"and {states['withdrew']:,} withdrew",
        "Consent": f"versions of the text: {len({one.events['consented'].detail for one in staying})}, in {CONSENTS}",
        "Exclusions": f"{states['withdrew']:,} withdrew, and are in no file; {sum(one.excluded for one in staying):,} "
        f"were left out by the owner; {weighed:,} weigh less in the fit",
        "Flags": ", ".join(f"{flag} ({count:,})" for flag, count in flags.most_common()) or "none",
        "Checks": f"{sum(one.checks_failed for one in staying):,} failed, of {sum(one.checks for one in staying):,}",
        "Answers": f"{len(given):,} by participants, not counting those left out, retracted or corrected",
        "Pairs": ", ".join(f"{count:,} with {counted(size, 'answer')}" for size, count in sorted(raters.items()))
        or "none",
        "Agreement": "unknown" if alpha is None else f"Krippendorff's alpha is {alpha:.2f}, over left, right and tie",
        "Times": f"a median of {statistics.median(seconds):.1f} s an answer" if seconds else "none",
    } | ({"Visits": f"a median of {statistics.median(minutes):.1f} minutes, from consent to finish"} if minutes else {})
