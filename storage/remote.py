"""Files and folders behind a URL, through fsspec."""

import contextlib
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rlhp.errors import InputError, RlhpError, describe, extra
from rlhp.storage import files

MOST_BYTES = 4 * 10**9  # of a file or folder that is fetched to be read
LOCK = ".rlhp-lock"
LOCK_SECONDS = 60  # after which its holder is taken to have been killed


def is_url(place: object) -> bool:
    return isinstance(place, str) and re.match(r"[a-z][a-z0-9+]*://", place) is not None


class Remote:
    """A place that fsspec can reach. Names are relative to it."""

    def __init__(self, url: str) -> None:
        import fsspec

        if url.startswith(("s3://", "s3a://")):
            with extra("s3", "An s3:// address"):
                import s3fs  # noqa: F401
        try:
            self.fs, root = fsspec.core.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot use {url}: {error}.") from None
        self.url, self.root = url, root.rstrip("/")
        self.is_local, self.is_web = "file" in self.fs.protocol, url.startswith(("http://", "https://"))

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Each kind of storage has its own exceptions."""
        try:
            yield
        except RlhpError:
            raise
        except Exception as error:
            query = self.url.partition("?")[2]  # a library may quote the address without its scheme
            cause, kind = describe(error).replace(f"?{query}", "" if query else "?"), type(error).__name__
            if kind == "NoCredentialsError" or (isinstance(error, PermissionError) and not self.is_local):
                raise RlhpError(f"{self.url} refused access ({cause}). Check your credentials.") from error
            raise RlhpError(f"Cannot use {self.url} ({cause}). Fix that, and run the same command again.") from error

    def require_bucket(self) -> None:
        """s3fs would make a missing one, and so hide a typing mistake."""
        if "s3" in self.fs.protocol:
            bucket = self.root.partition("/")[0]
            try:
                self.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=self.root.partition("/")[2], MaxKeys=1)
            except FileNotFoundError:
                raise InputError(f"There is no bucket {bucket!r}. Check its name, or create it first.") from None

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Every file below `folder`."""
        root = f"{self.root}/{folder}".rstrip("/")
        found: dict[str, Any] = self.fs.find(root, detail=True)
        sizes = {path.removeprefix(root).lstrip("/"): about["size"] for path, about in found.items()}
        return {name: size for name, size in sizes.items() if not name.endswith("/") and (name or len(sizes) == 1)}

    def holds_other_files(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            names = (
                path.rstrip("/").rpartition("/")[2]
                for path in self.fs.ls(self.root, detail=False)
                if path != f"{self.root}/"
            )
            return any(name != "pieces" and not name.startswith(".") for name in names)
        return False

    def read(self, name: str, most: int) -> bytes | None:
        """Up to `most` bytes, or None if there is no such file."""
        try:
            return bytes(self.fs.cat_file(f"{self.root}/{name}", start=0, end=most))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        """Whole or not at all. Object stores do that by themselves."""
        path = f"{self.root}/{name}".rstrip("/")
        if self.is_local:
            return files.write(files.with_folders(Path(path)), data)
        if "s3" not in self.fs.protocol:
            self.fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        self.fs.pipe_file(path, data)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """For a few requests, during which no other rlhp changes this place."""
        if self.is_local:
            with files.lock(files.with_folders(Path(self.root, LOCK))):
                yield
            return
        holder, since = None, time.monotonic()
        while not self._create(LOCK, secrets.token_bytes(16)):
            if (found := self.read(LOCK, 16)) != holder:
                holder, since = found, time.monotonic()
            elif time.monotonic() > since + LOCK_SECONDS:
                self.remove([LOCK])
            time.sleep(0.5)
        try:
            yield
        finally:
            self.remove([LOCK])

    def _create(self, name: str, data: bytes) -> bool:
        """False if it is there already. Of two who try at once, S3 and GCS let only one."""
        try:
            self.fs.pipe_file(f"{self.root}/{name}", data, mode="create")
        except FileExistsError:
            return False
        return True

    def remove(self, names: list[str]) -> None:
        if names:
            self.fs.rm([f"{self.root}/{name}" for name in names])

    def download(self, into: Path) -> Path:
        """The file, or the whole folder. A web address is always one file: it may have no size, and lists nothing."""
        if self.is_web:
            return self._download_from_web(into)
        sizes, target = self.sizes(), into / self.root.rpartition("/")[2]
        if not sizes:
            raise InputError(f"There is nothing at {self.url}. Check the address.")
        if sum(size or 0 for size in sizes.values()) > MOST_BYTES:
            raise self._too_large()
        for name in sizes:
            path = inside(into, f"{target.name}/{name}".rstrip("/"), self.url)
            files.with_folders(path)
            self.fs.get_file(f"{self.root}/{name}".rstrip("/"), str(path))
        return target

    def _too_large(self) -> InputError:
        return InputError(f"{self.url} is over the limit of {MOST_BYTES // 10**9} GB. Name a smaller part of it.")

    def _download_from_web(self, into: Path) -> Path:
        path = inside(into, unquote(urlsplit(self.url).path).rpartition("/")[2] or "download", self.url)
        try:
            with self.fs.open(self.url, "rb", block_size=0) as stream, path.open("wb") as file:
                while piece := stream.read(2**20):
                    if file.tell() + len(piece) > MOST_BYTES:
                        raise self._too_large()
                    file.write(piece)
        except FileNotFoundError as error:
            cause = f" ({describe(error.__cause__)})" if error.__cause__ else ""
            raise InputError(f"There is nothing at {self.url}{cause}. Check the address.") from None
        return path

    def fetch_beside(self, path: Path, names: Iterable[str]) -> None:
        """Those of the files beside this one that exist, to beside its download at `path`."""
        if "?" in self.url:  # a signature opens one file only
            return
        for name in names:
            if self.fs.isfile(f"{self.root.rpartition('/')[0]}/{name}"):
                (ours := inside(path.parent, name, self.url)).parent.mkdir(exist_ok=True)
                Remote(self.url.rstrip("/").rpartition("/")[0] + f"/{name}").download(ours.parent)

    def upload(self, path: Path) -> None:
        for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
            self.write(file.relative_to(path).as_posix().removeprefix("."), file.read_bytes())


def inside(folder: Path, name: str, source: object) -> Path:
    """Where a file named by someone else goes. Refuses a name that leads out, by itself or through a link."""
    path = folder / name
    if not name or "\0" in name or ".." in Path(name).parts or not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{source} names the file {name!r}, which is outside the folder. Nothing was written there.")
    return path
