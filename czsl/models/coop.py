"""CoOp (Zhou et al., 2022), as CSP's authors run it: only the prompt's prefix is trained."""

from czsl.models.prompted import Prompted


class Coop(Prompted):
    """CSP's loss and score. The two differ in the `labels` section of their configs."""
