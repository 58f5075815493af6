"""Reads the settings from a file or a folder, with the secrets that other files hold."""

import re
from pathlib import Path
from typing import Any

import msgspec

from gateway.core.settings import Settings, SettingsError

WATERMARKS_FILE = "watermarks.json"

_FILE_REFERENCE = re.compile(r"\$\{file:([^}]+)\}")


def load_settings(path: Path) -> Settings:
    """A folder stands for its `.toml` files, so that several roles can share one of them."""
    table: dict[str, Any] = {}
    for file in sorted(path.glob("[!.]*.toml")) if path.is_dir() else [path]:
        part = _read_table(file)
        if twice := sorted(table.keys() & part.keys()):
            raise SettingsError(f"{file}: another file in that folder has {twice[0]} too. Keep each section in one.")
        table |= part
    table.setdefault("watermarks_file", str((path if path.is_dir() else path.parent).absolute() / WATERMARKS_FILE))
    try:
        return msgspec.convert(_with_files_read(table), Settings, str_keys=True)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{path}: {error}") from None


def _read_table(path: Path) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
    except OSError as error:
        raise SettingsError(
            f"Cannot read the settings file {path}: {error.strerror}. "
            "Run `tillgate dev` to make one, or name another with --config."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _with_files_read(value: Any) -> Any:
    """Puts each file's text where a string has `${file:PATH}`, which is how a mounted secret gets in."""
    if isinstance(value, dict):
        return {name: _with_files_read(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_files_read(each) for each in value]
    return _FILE_REFERENCE.sub(_read_secret, value) if isinstance(value, str) else value


def _read_secret(reference: re.Match[str]) -> str:
    try:
        text = Path(reference[1]).read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        raise SettingsError(f"Cannot read {reference[1]}, which the settings name: {cause}.") from None
    if not text:
        raise SettingsError(f"{reference[1]}, which the settings name, is empty.")
    return text
