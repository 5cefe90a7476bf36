"""Whether a path is on a network file system, where SQLite's shared memory and locks are not reliable."""

import re
from pathlib import Path

NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|afs|9p|ceph|lustre|gpfs|beegfs|panfs|wekafs|fuse\.(sshfs|s3fs|gcsfuse|glusterfs|rclone)"
)


def network_kind(path: Path, table: Path = Path("/proc/self/mounts")) -> str | None:
    """The file system's type if it is a network one. None too where the system has no such table."""
    try:
        mounts = [line.split()[1:3] for line in table.read_text(errors="surrogateescape").splitlines()]
    except OSError:
        return None
    kinds = {Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place)): kind for place, kind in mounts}
    path = path.resolve()
    kind = next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
    return kind if NETWORK.fullmatch(kind) else None
