"""The README.md of a published model."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from czsl.config.schema import model_name
from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.metrics import named_metrics
from czsl.reporting.tables.columns import CURVE_COLUMNS
from czsl.reporting.tables.grid import markdown
from czsl.reporting.tables.names import DATASETS, METHODS
from czsl.runs.folder import BUNDLED
from czsl.utils.errors import first_few
from czsl.utils.output import as_table

MOST_NAMES = 50
_COLUMNS = CURVE_COLUMNS | {"accuracy": "Accuracy"}


def model_card(
    config: Mapping[str, Any],
    vocabulary: Vocabulary,
    results: Mapping[str, Any],
    provenance: Mapping[str, Any],
    sources: Sequence[str],
) -> str:
    """From a published folder's config, results and provenance. `sources` are the files of the user's own code."""
    method = METHODS.get(name := model_name(config["model"]), name)
    dataset = DATASETS.get(config["dataset"]["name"], config["dataset"]["name"])
    backbone = config["backbone"]
    networks = [backbone[key] for key in ("name", "second", "file") if backbone.get(key)] or [backbone["_target_"]]
    networks = [network.rpartition(f"./{BUNDLED}/")[2] for network in networks]
    trust = " trust_code=true" * bool(sources)
    rows = [
        [f"{markdown(name)} world", *("-" if metrics[key] is None else f"{metrics[key]:.1f}" for key in _COLUMNS)]
        for name, metrics in named_metrics(results).items()
    ]
    use = f"czsl predict checkpoint=hf-hub:OWNER/NAME images=photos/{trust}\n" * ("file" not in backbone)
    use += f"czsl evaluate checkpoint=hf-hub:OWNER/NAME dataset.root=DIR{trust}"
    use += " backbone.file=FILE" * ("file" in backbone)
    parts = [
        f"---\n{yaml.safe_dump(_metadata(method, config['dataset']['name'], results), sort_keys=False)}---",
        f"# {markdown(method)} on {markdown(dataset)}",
        f"It names the attribute and the object of an image, also in pairs that it was not trained on. It was trained "
        f"with czsl {provenance['versions']['czsl']}, on the backbone {markdown(' and '.join(networks))}.",
        f"```\n{use}\n```",
        *[f"It runs code of its author's. Read these before you trust it: {markdown(', '.join(sources))}."]
        * bool(trust),
        "## Results",
        f"In percent, at top-{config['topk']}, with seed {config['seed']}. Validation chose the epoch and the "
        "calibration. AUC is the area under the curve of seen against unseen accuracy, and HM its best harmonic mean.",
        as_table(["Split", *_COLUMNS.values()], rows, style="pipe"),
        *_caveats(config, provenance),
        "## Labels",
        f"It was trained on {len(vocabulary.pairs['train']):,} pairs of these names.",
        f"- Attributes: {markdown(first_few(vocabulary.attributes, MOST_NAMES))}\n"
        f"- Objects: {markdown(first_few(vocabulary.objects, MOST_NAMES))}",
    ]
    return "\n\n".join(parts) + "\n"


def _metadata(method: str, dataset: str, results: Mapping[str, Any]) -> dict[str, Any]:
    """What the Hub shows beside the card."""
    metrics = [
        {"type": f"{world}_world_{key}", "name": f"{heading}, {world} world", "value": round(figures[key], 2)}
        for world, figures in results["test"].items()
        for key, heading in _COLUMNS.items()
        if figures[key] is not None
    ]
    tested = {"task": {"type": "image-classification"}, "dataset": {"type": dataset, "name": dataset, "split": "test"}}
    return {
        "library_name": "czsl",
        "pipeline_tag": "image-classification",
        "tags": ["compositional-zero-shot-learning"],
        "model-index": [{"name": method, "results": [tested | {"metrics": metrics}]}],
    }


def _caveats(config: Mapping[str, Any], provenance: Mapping[str, Any]) -> list[str]:
    comparability = provenance["comparability"]
    notes = {
        "It was trained on a short schedule, and not on the published one.": config["budget"] == "cpu",
        "The names of held-out pairs entered its training.": comparability.get("held_out_names"),
        "The open world has a feasibility filter.": config["feasibility"]["vectors"],
        "The split is not the published one.": comparability.get("unlike_published"),
    }
    return [note for note, applies in notes.items() if applies]
