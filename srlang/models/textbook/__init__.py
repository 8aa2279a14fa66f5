"""Models in textbook form: see `canonicalization` (form) and `snapping` (numbers)."""

from srlang.models.textbook.canonicalization import to_textbook_form
from srlang.models.textbook.snapping import simplify_constants

__all__ = ["simplify_constants", "to_textbook_form"]
