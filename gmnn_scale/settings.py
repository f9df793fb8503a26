"""From flags, YAML files and dictionaries to a `Config`.

Settings are flat, like ``{"q.lr": 0.1}``, and hold only what someone chose. That is how a recipe
knows which keys are left to it.
"""

import dataclasses
import difflib
import functools
import typing
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, NoReturn

import jsonargparse
import yaml

from gmnn_scale.applicable import TASK_DEFAULTS
from gmnn_scale.config import Config
from gmnn_scale.errors import UserError
from gmnn_scale.ranges import check_combination, check_value

Settings = dict[str, Any]

_GROUPS: dict[str, Any] = {
    name: kind for name, kind in Config.__annotations__.items() if dataclasses.is_dataclass(kind)
}
_TYPES = {name: kind for name, kind in Config.__annotations__.items() if name not in _GROUPS} | {
    f"{name}.{field.name}": field.type
    for name, group in _GROUPS.items()
    for field in dataclasses.fields(group)
}
_PRESETS = Path(__file__).with_name("presets")  # in a checkout, a link to configs/
_NOT_KEYS = ("config", "help")
_OTHER_BUDGET = {"epochs": "steps", "steps": "epochs"}


class Parser(jsonargparse.ArgumentParser):
    """Raises `UserError` with the cause alone, where argparse would print its usage and exit."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        message = message.replace("expected one argument", "give a value; for a switch, true")
        raise UserError(" ".join(message.removeprefix("Parser key").split()))


def flatten(nested: Mapping[str, Any]) -> Settings:
    """Dotted keys for the members of each group.

    >>> flatten({"seed": 1, "q": {"lr": 0.1}, "p.lr": 0.2})
    {'seed': 1, 'q.lr': 0.1, 'p.lr': 0.2}
    """
    flat: Settings = {}
    for key, value in nested.items():
        if key in _GROUPS and isinstance(value, Mapping | None):
            flat |= {f"{key}.{name}": member for name, member in (value or {}).items()}
        else:
            flat[str(key)] = value
    return flat


def _refuse_unknown(key: str) -> None:
    if key not in _TYPES:
        close = difflib.get_close_matches(key, _TYPES, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`fit --help` lists the settings."
        raise UserError(f"{key} is not a setting. {hint}")


def _add_settings(parser: Parser, with_help: bool) -> None:
    for name, group in {"": Config, **_GROUPS}.items():
        helps = _field_docs(group) if with_help else {}
        section = parser.add_argument_group((group.__doc__ or "").removesuffix("."))
        for field in dataclasses.fields(group):
            if field.name not in _GROUPS:
                flag = f"--{name}.{field.name}" if name else f"--{field.name}"
                action = section.add_argument(
                    flag, type=field.type, default=field.default, help=helps.get(field.name)
                )
                action.option_strings = [flag]  # without the `--KEY+` that a list gets


def _field_docs(group: type) -> dict[str, str]:
    import docstring_parser

    return {
        field.arg_name: field.description or ""
        for base in group.__mro__[:-1]
        for field in docstring_parser.parse_from_object(base).params
    }


def parse_flags(arguments: list[str], program: str) -> tuple[list[Path], Settings]:
    """The config files that a command line names, and the settings that it gives."""
    parser = Parser(
        prog=program,
        usage="%(prog)s [--config FILE] [--KEY VALUE ...]",
        description="Train a model, and write a run folder. Every flag is also a YAML key. "
        f"Example: {program} --data.source cora --seed 1",
    )
    parser.add_argument(
        "--config",
        action="append",
        metavar="FILE",
        help="A YAML file, or a preset such as paper/cora. Later ones win, and flags win over all.",
    )
    _add_settings(parser, with_help=not {"-h", "--help"}.isdisjoint(arguments))
    for argument in arguments:
        if argument.startswith("--") and (key := argument[2:].partition("=")[0]) not in _NOT_KEYS:
            _refuse_unknown(key)
    parsed = parser.parse_args(arguments, defaults=False)
    files = [Path(file) for file in parsed.get("config") or []]
    return files, {key: parsed[key] for key in _TYPES if key in parsed}


@functools.cache
def _type_checker() -> Parser:
    parser = Parser()
    _add_settings(parser, with_help=False)
    return parser


def checked(settings: Mapping[str, Any]) -> Settings:
    """The settings, flat, once every key, type and range is known to be right."""
    flat = flatten(settings)
    for key, value in flat.items():
        _refuse_unknown(key)
        if value is None and NoneType not in typing.get_args(_TYPES[key]):
            raise UserError(f"{key} is empty, but needs a value. Give one, or leave the key out.")
    given = _plain(flat)
    parsed = _type_checker().parse_object(given, defaults=False)
    for key in flat:
        flat[key] = parsed[key]
        check_value(key, flat[key])
    return flat


def _plain(value: Any) -> Any:
    """Without paths, tuples or numpy's numbers, which neither YAML nor a checkpoint may hold."""
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


def read_yaml(path: Path) -> Settings:
    """A file, or else the preset of that name, such as ``paper/cora``."""
    if not (path := path.expanduser()).is_file():
        presets = {
            file.relative_to(_PRESETS).with_suffix("").as_posix(): file
            for file in sorted(_PRESETS.glob("**/*.yaml"))
            if file.parent.name != "sweeps"
        }
        name = path.as_posix().removeprefix("configs/").removesuffix(".yaml")
        if name not in presets and not path.exists():
            raise UserError(
                f"The config file {path} does not exist. The presets are {', '.join(presets)}."
            )
        path = presets.get(name, path)
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"The config file {path} cannot be read: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"The config file {path} must hold `key: value` lines.")
    try:
        return checked(content)
    except UserError as error:
        raise UserError(f"In {path}: {error}") from error


def merge(*layers: Settings) -> Settings:
    """Later layers win. A budget in epochs replaces an earlier one in steps, and vice versa.

    >>> merge({"pretrain.steps": 9, "seed": 1}, {"pretrain.epochs": 2})
    {'pretrain.epochs': 2, 'pretrain.steps': None, 'seed': 1}
    """
    merged: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            group, _, name = key.rpartition(".")
            if name in _OTHER_BUDGET and value is not None:
                merged[f"{group}.{_OTHER_BUDGET[name]}"] = None
        merged |= layer
    return merged


def build_config(*layers: Settings) -> Config:
    """The defaults, overlaid with checked settings."""
    config, settings = Config(), merge(*layers)
    task = settings.get("task", config.task)
    if task == "graph" and "data.split" in settings:
        settings.setdefault("graph.every_fold", False)
    for key, value in (TASK_DEFAULTS[task] | settings).items():
        name, _, member = key.partition(".")
        if member:
            value = dataclasses.replace(getattr(config, name), **{member: value})
        config = dataclasses.replace(config, **{name: value})
    check_combination(config)
    return config
