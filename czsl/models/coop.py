"""CoOp: zero-shot CLIP with a trained prefix in its prompts."""

from czsl.models.prompted import Prompted


class Coop(Prompted):
    """CoOp: Zhou et al., "Learning to Prompt for Vision-Language Models", IJCV 2022.

    Only the prompt's prefix is trained, starting from the words of `labels.prefix`. This is the form that CSP's authors
    run: it has CSP's loss and score, and differs in the `labels` section of its config.

    Args:
        negatives: the pairs among which the loss chooses.
    """
