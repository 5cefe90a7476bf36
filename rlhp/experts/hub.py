"""An expert or a data set from the Hugging Face Hub, through its own client, cache and token."""

import contextlib
import functools
import logging
import re
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rlhp.errors import InputError, RlhpError, describe, extra
from rlhp.exchange import archives
from rlhp.experts.zoo import BESIDE

PREFIX = "hf://"
WAITS, USUAL_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 3, 20, 300  # for the Hub's rate limit, whose window is 5 minutes
log = logging.getLogger(__name__)


def download(source: str) -> Path:
    """The cached folder of `hf://[datasets/]org/name[@revision]`, or what the address goes on to name in it."""
    if parts := re.fullmatch(
        r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.+?))?/?", source
    ):
        repo, revision, wanted = parts.groups()
        patterns = wanted and [wanted, f"{wanted}/*"]
        folder = _snapshot(repo, revision, repo_type="dataset", allow_patterns=patterns)
        if wanted and (".." in Path(wanted).parts or not (folder / wanted).exists()):
            raise InputError(f"{repo} has no file or folder {wanted}. Check the address.")
        return folder / (wanted or "")
    parts = re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@(.+?))?(?:/([^/]+\.zip))?/?", source)
    if not parts:
        raise InputError(
            f"{source} is not a Hub address. It looks like: hf://org/name, hf://org/name@revision, "
            "or hf://datasets/org/name"
        )
    repo, revision, wanted = parts.groups()
    folder = _snapshot(
        repo, revision, allow_patterns=[wanted or "*.zip", *BESIDE], ignore_patterns=["train_eval_metrics.zip"]
    )
    if not any(folder.glob(wanted or "*.zip")):
        raise InputError(
            f"{repo} has no file {wanted or 'ending in .zip'}. rlhp needs a Stable-Baselines3 model's zip."
        )
    return folder / (wanted or "")


def _snapshot(repo: str, revision: str | None, **options: Any) -> Path:
    with extra("hub", "An hf:// address"):
        from huggingface_hub import errors, snapshot_download
    size, revision = 0, revision and unquote(revision)
    fetch = functools.partial(_waiting_out_limits, snapshot_download, repo, revision=revision, **options)
    with contextlib.suppress(Exception):  # the real download says what is wrong, or finds it in the cache
        size = sum(one.file_size or 0 for one in fetch(dry_run=True))
    flags = (
        f"--repo-type {options.get('repo_type', 'model')}{f' --revision {shlex.quote(revision)}' if revision else ''}"
    )
    advice = f"Download it yourself, and give its folder: hf download {repo} {flags} --local-dir FOLDER"
    archives.require_size(f"On the Hub, {repo}", size, advice=advice)
    try:
        return Path(fetch())
    except errors.GatedRepoError:
        raise InputError(
            f"{repo} is gated. Ask for access on its page on the Hub, and then log in with: hf auth login"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"The Hub has no repository {repo}, or it is private. Check the name, or log in with: hf auth login"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repo} has no revision {revision!r}. Name a branch, a tag or a commit.") from None
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{repo} lists a file that the Hub does not have: {error.response.url.path}") from None
    except Exception as error:  # the client passes on its HTTP library's errors too
        if _refusal_for_rate(error):
            raise RlhpError(
                "The Hub keeps saying that there are too many requests (429). Try again later, or log in for a higher "
                "limit: hf auth login"
            ) from None
        cause = describe(error.__cause__ or error)[:200]
        raise RlhpError(
            f"The Hub could not be reached ({cause}), and {repo} is not in the cache. "
            "Check the connection, or give a local folder."
        ) from error


def _waiting_out_limits(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The client waits for files by itself, but not for the request that lists them."""
    from huggingface_hub.utils import parse_ratelimit_headers

    for _ in range(WAITS):
        try:
            return call(*args, **kwargs)
        except Exception as error:
            if (response := _refusal_for_rate(error)) is None:
                raise
            limit, told = parse_ratelimit_headers(response.headers), response.headers.get("retry-after", "")
            seconds = limit.reset_in_seconds if limit else int(told) if told.isdecimal() else USUAL_WAIT_SECONDS
            seconds = min(seconds + 1, LONGEST_WAIT_SECONDS)
            log.warning("The Hub has had too many requests. Trying again in %d s.", seconds)
            time.sleep(seconds)
    return call(*args, **kwargs)


def _refusal_for_rate(error: BaseException) -> Any:
    """The response with status 429 behind an error, if there is one."""
    responses = (getattr(one, "response", None) for one in (error, error.__cause__))
    return next((one for one in responses if one is not None and one.status_code == 429), None)
