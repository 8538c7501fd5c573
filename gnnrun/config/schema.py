"""Parses a resolved config against each component's dataclass or constructor annotations."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import pydantic

from gnnrun.config.groups import COMPONENTS, GRID_HINT
from gnnrun.errors import ConfigError, RunError, suggest_names
from gnnrun.models import EncoderConfig, Layer
from gnnrun.models.query_encoder import QueryEncoder
from gnnrun.ops import Backend, DeviceName, Precision
from gnnrun.runs.stored import get_type_adapter
from gnnrun.splits.links import LinkSplit
from gnnrun.system.bounds import Auto, Seed
from gnnrun.system.dotted import flatten_dict, with_values
from gnnrun.tracking import WandbConfig
from gnnrun.training.config import TrainerConfig

T = TypeVar("T")

# Arguments that come from the data or from another component, not from the user.
SUPPLIED_ARGUMENTS = {
    "is_output",
    "num_relations",
    "num_edge_types",
    "edge_dim",
    "level",
    "fitted",
    "link_split",
    "needs_test",
    "needs_decoder",
    "text_model_device",
}
BUILTIN_PACKAGES = ("gnnrun.models", "gnnrun.tasks", "gnnrun.datasets", "gnnrun.loaders")


@dataclass(frozen=True)
class Component:
    """The class or function at ``target_path`` (``_target_``), with its validated settings."""

    name: str
    target_path: str
    target: Callable[..., Any]
    settings: dict[str, Any]

    def has_parameter(self, name: str) -> bool:
        return name in inspect.signature(self.target).parameters

    def __call__(self, *arguments: Any, **supplied: Any) -> Any:
        """Call the target with its settings, and those of ``supplied`` that it names."""
        accepted = {name: value for name, value in supplied.items() if self.has_parameter(name)}
        return self.target(*arguments, **self.settings, **accepted)

    def to_dict(self) -> dict[str, Any]:
        settings = {name: _dump_value(value) for name, value in self.settings.items()}
        return {"name": self.name, "_target_": self.target_path, **settings}


@dataclass(frozen=True)
class RunConfig:
    seed: Seed
    run_dir: str | None
    recipe: str
    backend: Backend
    device: DeviceName
    precision: Precision


@dataclass(frozen=True)
class Provenance:
    """Which of a config's values came from the user, as dotted keys."""

    # On the command line. One that is inactive and differs from its default is refused.
    typed_keys: Collection[str] = ()
    # Those, and the keys of the user's YAML files: they must match a resumed run. None: all keys.
    explicit_keys: Collection[str] | None = None
    # Composes the config again without the typed values, which is slow, so it is called on demand.
    get_defaults: Callable[[], Mapping[str, Any]] = field(default=dict, compare=False)


@dataclass(frozen=True)
class Config:
    """The typed config of one run. A key in ``auto_keys`` holds its fixed value until resolved."""

    run: RunConfig
    layer: Component
    adapter: dict[str, bool] | None  # the settings of `DGLLayer`, for a layer written for DGL
    encoder: EncoderConfig
    dataset: Component
    inductive: bool
    task: Component
    loader: Component
    trainer: TrainerConfig
    wandb: WandbConfig
    auto_keys: tuple[str, ...]
    provenance: Provenance

    def to_dict(self) -> dict[str, Any]:
        """Serialize every setting, in the layout of ``config.yaml``; `parse_config` reads it."""
        values = asdict(self.run) | {
            "dataset": self.dataset.to_dict() | {"inductive": self.inductive},
            "model": self.layer.to_dict() | (self.adapter or {}) | asdict(self.encoder),
            "task": self.task.to_dict(),
            "loader": self.loader.to_dict(),
            "trainer": asdict(self.trainer),
            "wandb": asdict(self.wandb),
        }
        values["recipe"] = values.pop("recipe")  # last, so that a truncated file lacks it
        return with_values(values, dict.fromkeys(self.auto_keys, "auto"))

    def with_run_dir(self, run_dir: str | Path) -> "Config":
        return replace(self, run=replace(self.run, run_dir=str(run_dir)))

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        """Return a validated copy in which each dotted key of ``values`` is set."""
        return parse_config(with_values(self.to_dict(), values), self.provenance)

    @property
    def runs_by_query(self) -> bool:
        """Whether ``layer`` is a complete `QueryEncoder`, not a layer of the shared encoder."""
        return isinstance(self.layer.target, type) and issubclass(self.layer.target, QueryEncoder)

    @property
    def level(self) -> str:
        """What the task's examples are: "node", "edge", "link" or "graph"."""
        return getattr(self.task.target, "level", "node")

    @property
    def link_split(self) -> LinkSplit | None:
        """How the task holds links out, if it does."""
        get_link_split = getattr(self.task.target, "get_link_split", None)
        return get_link_split(**self.task.settings) if get_link_split else None


def parse_config(values: Mapping[str, Any], provenance: Provenance | None = None) -> Config:
    """Validate the composed or stored ``values``. Raise `ConfigError` for an invalid setting."""
    sections = (*COMPONENTS, "trainer", "wandb")
    for name in sections:
        if not isinstance(values.get(name), dict):
            raise ConfigError(f"{name} must be a group of settings, not {values.get(name)!r}.")
    encoder_keys = {field.name for field in dataclasses.fields(EncoderConfig)}
    encoder = {key: value for key, value in values["model"].items() if key in encoder_keys}
    layer = {key: value for key, value in values["model"].items() if key not in encoder_keys}
    for per_layer in (encoder.get("skip"), values["loader"].get("fanout")):
        if isinstance(per_layer, list) and encoder.get("layers") == "auto":
            encoder["layers"] = len(per_layer)
    layer_class, adapter = _locate_target("model", layer), None
    if not (isinstance(layer_class, type) and issubclass(layer_class, Layer | QueryEncoder)):
        adapter_keys = layer.keys() & {"self_loops", "local"}
        adapter = {k: validate_value(f"model.{k}", layer.pop(k), bool) for k in adapter_keys}
    dataset = {"inductive": False} | values["dataset"]
    inductive = validate_value("dataset.inductive", dataset["inductive"], bool)
    if not hasattr(_locate_target("dataset", dataset), "settings"):  # only tables take it
        del dataset["inductive"]
    auto_keys: list[str] = []
    return Config(
        run=parse_section(RunConfig, "", {k: v for k, v in values.items() if k not in sections}),
        layer=_parse_component("model", layer, 2, auto_keys),
        adapter=adapter,
        encoder=parse_section(EncoderConfig, "model.", encoder, auto_keys),
        dataset=_parse_component("dataset", dataset, 0, auto_keys),
        inductive=inductive,
        task=_parse_component("task", values["task"], 2, auto_keys),
        loader=_parse_component("loader", values["loader"], 1, auto_keys),
        trainer=parse_section(TrainerConfig, "trainer.", values["trainer"], auto_keys),
        wandb=parse_section(WandbConfig, "wandb.", values["wandb"]),
        auto_keys=tuple(auto_keys),
        provenance=provenance or Provenance(),
    )


def parse_section(
    section_type: Callable[..., T],
    prefix: str,
    values: Mapping[str, Any],
    auto_keys: list[str] | None = None,
) -> T:
    """Build the dataclass ``section_type`` from ``values``, reporting keys as ``prefix + key``.

    The keys of the settings that are left at ``auto`` are appended to ``auto_keys``.
    """
    return section_type(**_validate_arguments(section_type, prefix, values, 0, auto_keys))


def validate_builtin_targets(values: Mapping[str, Any]) -> None:
    """Raise `RunError` for a ``_target_`` in ``values`` that no built-in package exports."""
    for key, target in flatten_dict(values).items():
        if key.split(".")[-1] == "_target_" and _find_builtin_target(target) is None:
            raise RunError(
                f"This run's {key} is {target}, which gnnrun does not export.",
                "If you trust the run and that code, pass trust=true.",
            )


def validate_value(key: str, value: Any, annotation: Any) -> Any:
    """Return ``value`` converted to ``annotation``, or raise a `ConfigError` that names ``key``."""
    options = pydantic.ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
    try:
        return pydantic.TypeAdapter(tuple[annotation], config=options).validate_python([value])[0]
    except pydantic.ValidationError as error:
        detail = max(error.errors(), key=lambda candidate: len(candidate["loc"]))
        if detail["type"] in ("unexpected_keyword_argument", "missing"):
            state = "lacks" if detail["type"] == "missing" else "has the unknown key"
            message = f"An entry of {key} {state} {detail['loc'][-1]}."
            raise ConfigError(message, setting=key) from None
        advice = f"{detail['msg']}."
        if detail["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
            advice = suggest_names(detail["input"], choices)
        if isinstance(value, str) and "," in value:
            advice += f" {GRID_HINT}"
        raise ConfigError(f"{key}={value} is not valid.", advice, key) from None


def _find_builtin_target(target_path: object) -> Any:
    """Return the class or function of gnnrun at ``target_path``; None for any other path."""
    package, _, name = str(target_path).rpartition(".")
    is_builtin = package in BUILTIN_PACKAGES and name in import_module(package).__all__
    return getattr(import_module(package), name) if is_builtin else None


def _locate_target(section: str, values: Mapping[str, Any]) -> Any:
    if "_target_" not in values:
        raise ConfigError(f"{section}={values.get('name')} has no _target_.")
    if builtin := _find_builtin_target(values["_target_"]):
        return builtin
    from hydra.utils import get_object  # slow to import, and most runs are loaded without it

    try:
        return get_object(values["_target_"])
    except (ImportError, ValueError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise ConfigError(f"Can't load {section}._target_ {values['_target_']}: {cause}") from None


def _parse_component(
    section: str, values: Mapping[str, Any], positional_count: int, auto_keys: list[str]
) -> Component:
    target = _locate_target(section, values)
    settings = {key: value for key, value in values.items() if key not in ("name", "_target_")}
    declaration = getattr(target, "settings", target)  # a function may use a dataclass for them
    arguments = _validate_arguments(
        declaration, f"{section}.", settings, positional_count, auto_keys
    )
    if declaration is not target:  # a run stores every value, also those that the files omit
        fields = vars(declaration(**arguments))
        arguments = {name: fields[name] for name in fields if name not in SUPPLIED_ARGUMENTS}
    elif _find_builtin_target(values["_target_"]):
        parameters = _get_parameters(target, positional_count).values()
        arguments |= {p.name: p.default for p in parameters if p.name not in arguments}
    return Component(values["name"], values["_target_"], target, arguments)


def _get_parameters(
    target: Callable[..., Any], positional_count: int
) -> dict[str, inspect.Parameter]:
    """Return the parameters of ``target`` that are settings, by name."""
    return {
        p.name: p
        for p in list(inspect.signature(target).parameters.values())[positional_count:]
        if p.name not in SUPPLIED_ARGUMENTS and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def _validate_arguments(
    target: Callable[..., Any],
    prefix: str,
    values: Mapping[str, Any],
    positional_count: int,
    auto_keys: list[str] | None,
) -> dict[str, Any]:
    """Convert ``values`` to the types of the parameters after the first ``positional_count``."""
    named = _get_parameters(target, positional_count)
    takes_any_key = inspect.getfullargspec(target).varkw is not None
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in values:
            raise ConfigError(f"{prefix}{name} must be set.", setting=prefix + name)
    is_class = isinstance(target, type) and not dataclasses.is_dataclass(target)
    annotations = get_type_hints(target.__init__ if is_class else target, include_extras=True)
    arguments = {}
    for name, value in values.items():
        key, annotation = prefix + name, annotations.get(name, Any)
        if name not in named and not takes_any_key:
            advice = suggest_names(key, [prefix + known for known in named]) if named else None
            raise ConfigError(f"There is no setting {key}.", advice, key)
        for marker in getattr(annotation, "__metadata__", ()):
            if isinstance(marker, Auto) and value == "auto" and auto_keys is not None:
                value = marker.fixed_value
                auto_keys.append(key)
        arguments[name] = validate_value(key, value, annotation)
    return arguments


def _dump_value(value: Any) -> Any:
    """Convert a validated setting to JSON types. A file entry omits its unset fields."""
    if isinstance(value, list | tuple):
        return list(map(_dump_value, value))
    return get_type_adapter(type(value)).dump_python(value, mode="json", exclude_defaults=True)
