"""Reads the settings from their three sources, and says which source a mistake is in."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from proxy.config.section import Section, UnknownKeyError
from proxy.config.settings import Auth, ConfigError, Server, Settings, Store

_FLAGS = {"host": ("server", "host"), "port": ("server", "port"), "store": ("store", "url")}
_UPSTREAM = ("routes", "0", "upstream")
_ROUTE_FLAGS = {"upstream": _UPSTREAM, "agent": ("routes", "0", "agent")}
_IN_VARIABLES: dict[str, type[Section]] = {"server": Server, "store": Store, "auth": Auth}

_UNDER_A_SECTION = re.compile("LONGTASK_(SERVER|STORE|AUTH|ROUTES?)_")
# Kubernetes sets these in every pod, for each Service: one named longtask gives LONGTASK_PORT=tcp://...
_SERVICE_LINK = re.compile(r"\w+_(PORT=(tcp|udp)://|PORT_\d+_(TCP|UDP)|SERVICE_(HOST|PORT))")

# A source, the key that it sets, and the value.
_Given = tuple[str, tuple[str, ...], Any]

# A later one wins.
VARIABLES: dict[str, tuple[str, ...]] = {
    **{f"LONGTASK_{flag}".upper(): key for flag, key in _FLAGS.items()},
    "LONGTASK_UPSTREAM": _UPSTREAM,
    **{
        f"LONGTASK_{section}_{key}".upper(): (section, key)
        for section, model in _IN_VARIABLES.items()
        for key in model.fields_by_key()
        if key != "keys"
    },
}


def load(path: Path | None, environ: Mapping[str, str], context: str | None = None, **flags: Any) -> Settings:
    """Flags beat variables, which beat the file."""
    data = _read(path) if path else {}
    environ = {name: value for name, value in environ.items() if value and not _SERVICE_LINK.match(f"{name}={value}")}
    given: list[_Given] = [
        (name, key, _value_of(key, environ[name])) for name, key in VARIABLES.items() if name in environ
    ]
    given += [(f"--{flag}", (_FLAGS | _ROUTE_FLAGS)[flag], value) for flag, value in flags.items() if value is not None]
    settings = _checked(data, given, path, context)
    _refuse_unknown_variables(environ, settings)
    return settings


def load_embedded(path: Path | None, store: str | None, auth: Mapping[str, Any], route: Mapping[str, Any]) -> Settings:
    """For a proxy inside a program. Neither a file nor a variable can open it to the network, or give it a store."""
    if not (path or "upstream" in route):
        raise ConfigError("give the workspace or the agent's URL, or a file of settings as config=")
    data = _read(path) if path else {}
    _table(data, ("server",), "config=").update(host="127.0.0.1", port=0, metrics_port=None)
    if store is None:
        for key in ("schema", "password_command"):
            _table(data, ("store",), "config=").pop(key, None)
    given: list[_Given] = [("store=", _FLAGS["store"], "sqlite://" if store is None else str(store))]
    given += [("auth=", ("auth", key), value) for key, value in auth.items()]
    given += [(f"{key}=", ("routes", "0", key), value) for key, value in route.items()]
    return _checked(data, given, path, None)


def _value_of(key: tuple[str, ...], text: str) -> str | list[str]:
    """A variable gives a list with commas."""
    is_list = key != _UPSTREAM and get_origin(_IN_VARIABLES[key[0]].fields_by_key()[key[1]].annotation) is list
    return [each for each in text.split(",") if each.strip()] if is_list else text


def _checked(data: dict[str, Any], given: list[_Given], path: Path | None, context: str | None) -> Settings:
    sources = {key: source for source, key, _ in given}
    for source, key, value in given:
        _table(data, key, source)[key[-1]] = value
    try:
        return Settings.model_validate(data, context=context)
    except ValidationError as error:
        problems = []
        for mistake in error.errors():
            location, problem = describe(mistake)
            cause = mistake.get("ctx", {}).get("error")
            if isinstance(cause, UnknownKeyError) and (table := _table_with(cause.key)):
                problem = f"unknown key {cause.key!r}; it belongs under {table}"
            source = _source_of(location, sources, path)
            problems.append(": ".join(part for part in (source, dotted(location), problem) if part))
        raise ConfigError("\n".join(problems)) from None


def _table_with(key: str) -> str | None:
    for name, field in Settings.model_fields.items():
        repeated = get_args(field.annotation)
        section = repeated[0] if repeated else type(field.default)
        if key in section.fields_by_key():
            return f"[[{name}]]" if repeated else f"[{name}]"
    return None


def describe(mistake: ErrorDetails) -> tuple[tuple[str, ...], str]:
    """Where and what it is. The value is left out, because it may be a password."""
    return tuple(map(str, mistake["loc"])), _PLAIN.get(mistake["type"], mistake["msg"].removeprefix("Value error, "))


def dotted(location: tuple[str, ...]) -> str:
    return "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in location).lstrip(".")


_PLAIN = {
    "missing": "this key is required",
    "model_type": "this should be a table of keys",
    "list_type": "this should be a list, as in [...] or [[...]]",
    "float_parsing": "write a plain number of seconds, such as 15 or 0.5",
}


def _source_of(location: tuple[str, ...], sources: dict[tuple[str, ...], str], path: Path | None) -> str:
    """A rule between keys has no one source, so it gets all that had a say in its table."""
    if exact := next((name for key, name in sources.items() if location[: len(key)] == key), None):
        return exact
    within = [name for key, name in sources.items() if len(location) == 1 and key[0] == location[0]]
    return ", ".join([str(path), *within] if path else within)


def _refuse_unknown_variables(environ: Mapping[str, str], settings: Settings) -> None:
    """A mistyped LONGTASK_AUTH_ALLOW would otherwise leave the proxy open."""
    secrets = [key.key_env for key in settings.auth.keys] + [route.token_env for route in settings.routes]
    secrets += [webhook.secret_env for webhook in settings.webhooks] + [settings.store.key_env]
    for name in environ:
        if _UNDER_A_SECTION.match(name) and name not in VARIABLES and name not in secrets:
            close = difflib.get_close_matches(name, VARIABLES, 1, cutoff=0.85)
            fix = f"did you mean {close[0]}?" if close else "unset it, and put routes and keys in a file"
            raise ConfigError(f"{name}: this variable is not a setting; {fix}")


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}; {_toml_advice(text, error)}") from None


def _toml_advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Text copied from a page brings spaces and quotes that only look right."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    char = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if not char.isascii():
        return f"retype the {unicodedata.name(char, 'character').lower()} there as a plain one"
    return 'settings look like key = "text" or key = 15'


def _table(data: dict[str, Any], key: tuple[str, ...], source: str) -> dict[str, Any]:
    table = data.setdefault(key[0], [{}] if key[0] == "routes" else {})
    if key[0] == "routes":
        if not isinstance(table, list) or len(table) != 1:
            raise ConfigError(f"{source}: it sets the {key[-1]} of a single [[routes]] table; edit the file instead")
        table = table[0]
    if not isinstance(table, dict):
        raise ConfigError(f"{source}: {key[0]} in the file should be a table of keys")
    return table
