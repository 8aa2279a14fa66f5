"""Parsing of formulas, rules and constraints, with source locations in errors."""

from srlang.language.constraints import load_constraints
from srlang.language.contradictions import check_consistency
from srlang.language.equation_constraints import derive_equation_constraints
from srlang.language.formulas import parse_formula, parse_pattern
from srlang.language.language_error import LanguageError
from srlang.language.rules import load_rules
from srlang.language.sources import list_shipped_rule_sets
from srlang.language.statements import ConstraintSet, RuleSet
from srlang.language.system_claims import SystemConstraints
from srlang.language.system_loader import load_system_constraints

__all__ = [
    "ConstraintSet",
    "LanguageError",
    "RuleSet",
    "SystemConstraints",
    "check_consistency",
    "derive_equation_constraints",
    "list_shipped_rule_sets",
    "load_constraints",
    "load_rules",
    "load_system_constraints",
    "parse_formula",
    "parse_pattern",
]
