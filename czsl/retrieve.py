"""czsl retrieve checkpoint=RUN_DIR text="red handbags", or image=FILE"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from czsl.cli.launch import command_output, run_command
from czsl.cli.overrides import typed_keys
from czsl.config.validation import Count, RunPath, UserPath, parse
from czsl.data.images import verify_image
from czsl.data.vocabulary import World
from czsl.inference.arguments import ImageFiles, InferenceSettings, MovedDataset, NewNames, refuse_unused
from czsl.runs.folder import checkpoint_file
from czsl.utils.errors import CzslError
from czsl.utils.output import printable, show

SHEETS = ("matches.png", "matches.pdf")


class RetrieveSettings(InferenceSettings):
    """The keys of `configs/retrieve.yaml`."""

    checkpoint: RunPath
    text: str | None
    new_names: NewNames
    image: UserPath | None
    topk: Count
    split: Literal["train", "val", "test"] | None
    images: UserPath | None
    label: str | None
    world: World | Literal["auto"]
    bias: float | None
    dataset: MovedDataset


def retrieve_from_config(config: Mapping[str, Any]) -> None:
    """Checks the arguments, prints the matches and saves them as a contact sheet."""
    settings = parse(RetrieveSettings, config)
    _check_query(settings)
    output = command_output("retrieve", settings.output_dir, SHEETS)
    default_split = "train" if settings.image else "test"
    among = ImageFiles.at(settings.images) if settings.images else settings.split or default_split
    checkpoint = checkpoint_file(settings.checkpoint)

    from czsl.inference.retrieval import Retriever, as_lines  # here, so that no mistake above waits for torch
    from czsl.reporting.figures.contact_sheets import retrieval_sheet
    from czsl.reporting.figures.style import figure_style, save_figure

    retriever = Retriever(checkpoint, settings.changes())
    truth = None
    if settings.image is None:
        found = retriever.by_text(str(settings.text), among, settings.topk, settings.new_names)
    else:
        truth, found = retriever.by_image(
            settings.image, settings.label, among, settings.topk, settings.world, settings.bias
        )
    display = retriever.display
    if truth:
        show(f"True pair: {printable(display.pair_text(truth))}\n")
    show("\n\n".join(as_lines(matches, display.pair_text) for matches in found))
    with output.writing() as staging, figure_style():
        spelt = [matches.spelt(display) for matches in found]
        save_figure(retrieval_sheet(spelt, settings.image, truth and display.spelt(truth)), staging / "matches")
    show(f"\nSaved the contact sheet in {printable(str(output.path / SHEETS[0]))} and .pdf")


def _check_query(settings: RetrieveSettings) -> None:
    if (settings.text is None) == (settings.image is None):
        raise CzslError('Give either text="ATTRIBUTE OBJECT" or image=FILE.')
    if settings.split and settings.images:
        raise CzslError("split= and images= both say which images to search. Remove one.")
    if settings.images:
        unused = [*settings.token_cache_keys, "dataset" if settings.image is None else "dataset.skip_bad_images"]
        refuse_unused(typed_keys(), unused, "images= is searched in place of the dataset")
    if settings.image is None:
        refuse_unused(typed_keys(), ["label", "world", "bias"], "the query is a text= and not an image=")
        return
    refuse_unused(typed_keys(), ["new_names"], "the query is an image= and not a text=")
    if settings.image.is_dir():
        raise CzslError(f"image={settings.image} is a folder. Give one file; a folder to search goes in images=.")
    verify_image(str(settings.image))


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs `czsl retrieve` with `arguments`, by default those of the command line."""
    run_command("retrieve", retrieve_from_config, arguments)


if __name__ == "__main__":
    main()
