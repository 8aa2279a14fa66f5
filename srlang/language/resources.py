"""Paths of the grammar and the shipped rule sets."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, a checkout beside it.
_RESOURCE_ROOT = _PACKAGE if (_PACKAGE / "grammar").is_dir() else _PACKAGE.parent

GRAMMAR_FILE = _RESOURCE_ROOT / "grammar" / "srlang.lark"
RULES_DIRECTORY = _RESOURCE_ROOT / "rules"
