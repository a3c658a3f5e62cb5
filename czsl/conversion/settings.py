"""What `configs/convert.yaml` adds to the settings of a run. Nothing here imports torch."""

from omegaconf import OmegaConf

from czsl.config.validation import Settings, UserPath


class ConvertSettings(Settings):
    checkpoint: UserPath


def _authors_recipe(target: str) -> str:
    """ADE's files come from its released code. CSP and CoOp have only one recipe."""
    return "released" if target.endswith(".Ade") else "paper"


OmegaConf.register_new_resolver("authors_recipe", _authors_recipe, replace=True)
