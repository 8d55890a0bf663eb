"""Reads the settings from their three sources, and says which source a mistake is in."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from proxy.config.settings import Auth, ConfigError, Server, Settings, Store

_FLAGS = {"host": ("server", "host"), "port": ("server", "port"), "store": ("store", "url")}
_UPSTREAM = ("routes", "0", "upstream")
_LISTS = ("cors_origins", "allowed_hosts", "relay_paths", "trusted_proxies", "admins", "allow")

VARIABLES: dict[str, tuple[str, ...]] = {
    **{
        f"LONGTASK_{section}_{field.alias or name}".upper(): (section, field.alias or name)
        for section, model in (("server", Server), ("store", Store), ("auth", Auth))
        for name, field in model.model_fields.items()
        if name != "keys"
    },
    **{f"LONGTASK_{flag}".upper(): key for flag, key in _FLAGS.items()},
    "LONGTASK_UPSTREAM": _UPSTREAM,
}


def load(path: Path | None, environ: Mapping[str, str], **flags: Any) -> Settings:
    """Flags beat variables, which beat the file."""
    data = _read(path) if path else {}
    sources: dict[tuple[str, ...], str] = {}
    given: list[tuple[str, tuple[str, ...], Any]] = [
        (name, key, environ[name]) for name, key in VARIABLES.items() if environ.get(name)
    ]
    given += [(f"--{flag}", _FLAGS.get(flag, _UPSTREAM), value) for flag, value in flags.items() if value is not None]
    for source, key, value in given:
        # Kubernetes sets LONGTASK_PORT=tcp://... in every pod beside a Service named longtask.
        if source == "LONGTASK_PORT" and value.startswith("tcp://"):
            continue
        sources[key] = source
        table = _table(data, key, source)
        table[key[-1]] = value.split(",") if key[-1] in _LISTS else value
    try:
        return Settings.model_validate(data)
    except ValidationError as error:
        problems = []
        for location, problem in describe(error):
            source = next((name for key, name in sources.items() if location[: len(key)] == key), str(path or ""))
            problems.append(": ".join(part for part in (source, dotted(location), problem) if part))
        raise ConfigError("\n".join(problems)) from None


def describe(error: ValidationError) -> list[tuple[tuple[str, ...], str]]:
    """Where and what each mistake is. Values are left out, because one may be a password."""
    return [
        (tuple(map(str, each["loc"])), _PLAIN.get(each["type"], each["msg"].removeprefix("Value error, ")))
        for each in error.errors()
    ]


def dotted(location: tuple[str, ...]) -> str:
    return "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in location).lstrip(".")


_PLAIN = {
    "missing": "this key is required",
    "model_type": "this should be a table of keys",
    "list_type": "this should be a list, as in [...] or [[...]]",
    "float_parsing": "write a plain number of seconds, such as 15 or 0.5",
}


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f'{path}: is not valid TOML: {error}; settings look like key = "text" or key = 15') from None


def _table(data: dict[str, Any], key: tuple[str, ...], source: str) -> dict[str, Any]:
    table = data.setdefault(key[0], [{}] if key == _UPSTREAM else {})
    if key == _UPSTREAM:
        if not isinstance(table, list) or len(table) != 1:
            raise ConfigError(f"{source}: it sets the upstream of a single [[routes]] table; edit the file instead")
        table = table[0]
    if not isinstance(table, dict):
        raise ConfigError(f"{source}: {key[0]} in the file should be a table of keys")
    return table
