"""The secrets that open a run's page. They are kept outside run.db, so no export or pushed copy holds them."""

import hmac
import json
import secrets
from typing import Any, Literal, TypeAlias

from rlhp.storage import files
from rlhp.storage.folder import RunFolder

Role: TypeAlias = Literal["owner", "labeler"]
ROLES: tuple[Role, ...] = ("owner", "labeler")
LINKS = (*ROLES, "study")
SECRETS = (*LINKS, "signing")
FILE = "tokens.json"


def read_tokens(folder: RunFolder) -> dict[Role, str]:
    """The run's tokens, made on first use. They outlive the server, so open tabs survive a restart."""
    stored = _read(folder)
    return {role: stored[role] for role in ROLES}


def renew_tokens(folder: RunFolder, roles: tuple[str, ...] = LINKS) -> None:
    with files.lock(folder.path / ".tokens.lock"):
        stored, place = _stored(folder), _place_of(folder)
        # A folder that was moved keeps its inode, and one on another mount its path. A copy has neither.
        copied = all(stored.get(key, value) != value for key, value in place.items())
        kept = {key: one for key, one in stored.items() if isinstance(one, str) and key not in roles and not copied}
        renewed = {key: kept.get(key) or secrets.token_hex(16) for key in SECRETS}
        files.write(folder.path / FILE, json.dumps(renewed | place).encode(), private=True)


def study_token(folder: RunFolder) -> str:
    """Of the participants' link, which is public. It has no role in the page."""
    return str(_read(folder)["study"])


def preview_token(folder: RunFolder) -> str:
    return signature(folder, "preview", read_tokens(folder)["owner"])


def role_of(folder: RunFolder, token: str) -> Role | None:
    return next((role for role, own in read_tokens(folder).items() if same_secret(token, own)), None)


def same_secret(given: str, own: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, own)


def signature(folder: RunFolder, *words: str) -> str:
    """What only this run's server can work out from them."""
    return hmac.new(_read(folder)["signing"].encode(), json.dumps(words).encode(), "sha256").hexdigest()[:32]


def personal_key(folder: RunFolder, labeler: str) -> str:
    """Lets a browser in as that labeler. It is renewed with the labelers' token."""
    return signature(folder, read_tokens(folder)["labeler"], labeler)


def _place_of(folder: RunFolder) -> dict[str, Any]:
    return {"path": str(folder.path.resolve()), "inode": folder.path.stat().st_ino}


def _read(folder: RunFolder) -> dict[str, Any]:
    stored = _stored(folder)
    whole = all(isinstance(stored.get(key), str) and stored[key] for key in SECRETS)
    if whole and _place_of(folder).items() <= stored.items():
        return stored
    renew_tokens(folder, ())
    return _stored(folder)


def _stored(folder: RunFolder) -> dict[str, Any]:
    try:
        return dict(json.loads((folder.path / FILE).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
