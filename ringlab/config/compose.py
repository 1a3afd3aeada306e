"""Composes the config groups with Hydra, applies the overrides, and checks all of it against the schema."""

import dataclasses
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException

from ringlab.config.default_cluster import FILE_NAME, read_default_cluster
from ringlab.config.files import ConfFolders, interpolation_advice
from ringlab.config.groups import GROUPS, ROOT_CONFIG, check_choice
from ringlab.config.overrides import Override, parse_override
from ringlab.config.schema import Composed, Settings
from ringlab.errors import Refusal, suggest

_ENTRY = "ringlab_entry"
_CHOSEN_CLUSTER = "Chosen cluster"  # No file can have this key, since theirs are put in lower case.
_TYPE_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def _key_types(schema: type, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(schema):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            yield from _key_types(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


KEY_TYPES = dict(_key_types(Settings))
_SECTIONS = {key.partition(".")[0] for key in KEY_TYPES if "." in key} | {"env"}


def compose(arguments: Sequence[str], workdir: Path, command: Sequence[str] = ()) -> Composed:
    overrides = [parse_override(argument) for argument in arguments]
    choices = {o.key: check_choice(workdir, o.key, str(o.value)) for o in overrides if o.key in GROUPS}
    typed = [leaf for o in overrides if o.key not in GROUPS for leaf in _leaves(o.key, o.value)]
    # A script may have a conf/model/ or conf/data/ of its own, which is none of our business.
    dropped = [group for group in ("model", "data") if command and not choices.keys() & {"exp", group}]
    default = read_default_cluster(workdir)
    default_name = check_choice(workdir, "cluster", default.cluster) if default else ""

    def groups(**more: str) -> dict[str, Any]:
        selection = [f"{'+' if group == 'exp' else ''}{group}={name}" for group, name in (choices | more).items()]
        return _compose_groups([*selection, *(f"~{group}" for group in dropped)], workdir, default_name)

    written = groups()
    cluster, saved = written[_CHOSEN_CLUSTER], []
    if default and cluster == default_name and default.describes(typed):
        saved = default.settings_beside(choices)
        if default.hardware and "hardware" not in choices:
            choices["hardware"] = check_choice(workdir, "hardware", default.hardware)
            written = groups()
    settings = _settings(written, saved, typed)
    if "hardware" not in choices and settings.hardware.name == "auto" != settings.cluster.hardware:
        settings = _settings(
            groups(hardware=check_choice(workdir, "hardware", settings.cluster.hardware)), saved, typed
        )
    settings.command = list(command) or settings.command
    given = {leaf.key: leaf.value for leaf in saved + typed}
    return Composed(settings, choices, tuple(leaf.key for leaf in typed), cluster, given)


def compose_for(kind: str, arguments: Sequence[str], workdir: Path) -> Composed:
    """Compose for one kind of cluster: the chosen or default cluster if it is of that kind, else the kind's own."""
    composed = compose(arguments, workdir)
    if str(composed.settings.cluster.kind).lower() == kind:
        return composed
    if "cluster" in composed.choices:
        raise Refusal(f"cluster={composed.cluster} was chosen, but this works on clusters of kind {kind}.")
    return compose([*arguments, f"cluster={kind}"], workdir)


def _settings(written: dict[str, Any], saved: list[Override], typed: list[Override]) -> Settings:
    config = OmegaConf.structured(Settings)
    from_files = [leaf for key, value in written.items() if key != _CHOSEN_CLUSTER for leaf in _leaves(key, value)]
    from_default = [leaf for override in saved for leaf in _leaves(override.key, override.value)]
    for leaves, where in ((from_files, " (in a file under conf/)"), (from_default, f" (in {FILE_NAME})"), (typed, "")):
        for leaf in leaves:
            _assign(config, leaf, where)
    return _resolve(config)


def _compose_groups(selection: list[str], workdir: Path, default_cluster: str) -> dict[str, Any]:
    Plugins.instance().register(ConfFolders)
    entry = {"defaults": [ROOT_CONFIG, "_self_"], "hydra": {"searchpath": [ConfFolders.url(workdir, default_cluster)]}}
    ConfigStore.instance().store(name=_ENTRY, node=entry)
    try:
        with hydra.initialize(config_path=None, version_base="1.3"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            config = hydra.compose(_ENTRY, overrides=selection, return_hydra_config=True)
            written = cast(dict[str, Any], OmegaConf.to_container(config))
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, MissingConfigException) and error.missing_cfg_file:
            group, _, name = error.missing_cfg_file.rpartition("/")
            if group in GROUPS:
                check_choice(workdir, group, name)
        reason = str(error).split("\n\n")[0].strip()
        raise Refusal(f"cannot compose the files under conf/:\n{reason}") from error
    chosen = written.pop("hydra")["runtime"]["choices"].get("cluster")
    return {**written, _CHOSEN_CLUSTER: check_choice(workdir, "cluster", chosen) if chosen else ""}


def _leaves(key: str, value: Any) -> Iterator[Override]:
    if key not in _SECTIONS:
        yield Override(key, value)
    elif isinstance(value, dict):
        yield from (Override(f"{key}.{name}", item) for name, item in value.items())
    elif value is not None:
        raise Refusal(f"{key} is a section, and cannot be set to {value!r}.\n{_keys_near(key + '.')}")


def _keys_near(key: str) -> str:
    section, dot, _ = key.partition(".")
    if section == "env":
        return "Set a variable with +env.NAME=value."
    if dot and section in _SECTIONS:
        return f"{section} has: {', '.join(k.partition('.')[2] for k in KEY_TYPES if k.startswith(section + dot))}."
    return "`orchestrate --help` lists the keys."


def _assign(config: DictConfig, leaf: Override, where: str) -> None:
    key, value = leaf.key, leaf.value
    section, _, variable = key.partition(".")
    if section == "env":
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise Refusal(f"{variable!r} cannot be the name of an environment variable{where}.")
        if value is None:
            config.env.pop(variable, None)
            return
    elif key not in KEY_TYPES:
        same_ending = [known for known in KEY_TYPES if known.endswith("." + key.rpartition(".")[2])]
        hint = suggest(key, [*KEY_TYPES, *GROUPS]) or (f" Did you mean {same_ending[0]}?" if same_ending else "")
        raise Refusal(f"there is no key called {key}{where}.{hint}\n{_keys_near(key)}")
    wanted = KEY_TYPES.get(key, str)
    if wanted == list[str] and isinstance(value, str):
        if key == "command":
            raise Refusal(f"command must be a list of arguments{where}.\nWrite it like [train.py, --lr, 0.1].")
        value = [item.strip() for item in value.split(",")]
    try:
        OmegaConf.update(config, key, value, merge=False)
    except GrammarParseError as error:
        raise Refusal(interpolation_advice(key, value)) from error
    except OmegaConfBaseException as error:
        kind = next((word for t, word in _TYPE_WORDS.items() if wanted in (t, t | None)), "a list of names")
        shown = "null" if value is None else "..." if section == "env" else value
        raise Refusal(f"{key}={shown}{where} is not {kind}.") from error


def _resolve(config: DictConfig) -> Settings:
    written = cast(dict[str, Any], OmegaConf.to_container(config))
    try:
        return cast(Settings, OmegaConf.to_object(config))
    except OmegaConfBaseException as error:
        key = str(error.full_key)
        values = {leaf.key: leaf.value for name, value in written.items() for leaf in _leaves(name, value)}
        if isinstance(error, InterpolationResolutionError):
            raise Refusal(interpolation_advice(key, values.get(key.partition("[")[0]))) from error
        raise Refusal(f"{key} has no usable value: {str(error).splitlines()[0]}") from error
