"""A stored config.toml, without the settings that no longer exist."""

from pathlib import Path
from typing import Any

from rlhp.config.files import checked, read_toml

RETIRED = (("ppo", "preserve_outputs"),)  # settings that formats 1 and 2 wrote into every config.toml


def stored_settings(path: Path) -> dict[str, Any]:
    """Of the config.toml of a run or an export."""
    settings = read_toml(path)
    for table, key in RETIRED:
        if isinstance(settings.get(table), dict):
            settings[table].pop(key, None)
    return checked(settings, path)
