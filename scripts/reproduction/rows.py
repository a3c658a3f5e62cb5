"""A row of a table: one method in one form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from czsl.reporting.tables.names import METHODS

Overrides = Mapping[str, str]

BACKBONES: Mapping[str, Overrides] = {
    "resnet18": {"backbone": "resnet18_tv", "backbone.name": "microsoft/resnet-18"},
    "dino": {"backbone": "dino", "backbone.name": "vit_base_patch16_224.dino"},
}


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    switches: Overrides = field(default_factory=dict)  # they define the row, so no override changes them
    backbone: str | None = None  # a key of BACKBONES; None is the experiment's own
    open_world: bool = False  # trained for the open world, and its epoch chosen there
    defaults: Overrides = field(default_factory=dict)  # they replace the experiment's values, and an override them
    benchmark_defaults: Overrides = field(default_factory=dict)  # the same, on a benchmark only
    at_inference: Overrides = field(default_factory=dict)  # applied to the trained model


# ADE's authors train on all pairs for the open world. That lets held-out names in, so only benchmarks follow them.
ALL_PAIRS = {"model.negatives": "open"}
FROZEN = {"backbone.tuned_blocks": "0", "trainer.augment": "[]"}


def row_of(model: str, backbone: str | None = None, switches: Overrides | None = None) -> Row:
    return Row(METHODS[model], model, switches or {}, backbone)


def open_form(row: Row, name: str | None = None) -> Row:
    return replace(row, name=name or row.name, switches={**row.switches, **ALL_PAIRS}, open_world=True)


def on_resnet(*models: str) -> list[Row]:
    """Tuned where the method's experiment tunes it."""
    return [row_of(model, "resnet18") for model in models]


def on_dino(*models: str) -> list[Row]:
    """As ADE's authors ran other methods. They call CGE GraphEmb."""
    names = METHODS | {"cge": "GraphEmb"}
    return [Row(names[model], model, FROZEN, defaults={"backbone": "dino"}) for model in models]


def on_frozen_resnet(*models: str) -> list[Row]:
    return [row_of(model, "resnet18", FROZEN) for model in models]
