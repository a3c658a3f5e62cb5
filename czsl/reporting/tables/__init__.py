"""Tables across runs: mean and spread over seeds, beside the published figures. Nothing here imports torch."""

from czsl.reporting.tables.comparison import Comparison, compare
from czsl.reporting.tables.groups import Group
from czsl.reporting.tables.published import PaperTable

__all__ = ["Comparison", "Group", "PaperTable", "compare"]
