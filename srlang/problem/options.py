"""Every option of a search, described once.

The command line, the estimator, the workbench and the reference page all derive from `SPECS`.
"""

# ruff: noqa: RUF009 (`_define_option` returns a dataclass field)

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from functools import cached_property
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any, NamedTuple, Self

import numpy as np
lazy from joblib import cpu_count

from srlang.errors import SrlangError, find_nearest_name, suggest_name
from srlang.expr.expression import Op
from srlang.expr.operators import BY_NAME, find_operator
from srlang.expr.power_aliases import POWER_ALIASES
from srlang.fitting.loss_registry import LOSSES
lazy from srlang.fitting.custom_loss import resolve_loss

DEFAULT_EVALUATIONS = 100_000
METHODS = ("symregg", "nsga2", "nsga3", "exhaustive", "gp")
# The options that `fit_ode` refuses, with what takes their place.
ODE_UNSUPPORTED_OPTIONS = {
    "features": "Name the columns with states= and inputs=.",
    "loss": "The noise is inferred; give error bars with sigma=.",
    "validation": "Leave a run out of the data, and simulate it.",
    "as_published": "Leave it out.",
    "start": "State a known equation as a form, or fit your own system with refit_ode.",
}
_MAX_INTEGER = 2**63 - 1  # kernels count in 64 bits


class OptionType(StrEnum):
    """The type of value that an option takes."""

    CHOICE = auto()
    FLAG = auto()
    INTEGER = auto()
    NUMBER = auto()
    OPERATORS = auto()
    FORMULAS = auto()
    PATH = auto()
    CLIENT = auto()  # Python only
    # These are checked where they are read: by the language, and against the data.
    SOURCE = auto()
    COLUMN = auto()
    COLUMNS = auto()


class OptionSpec(NamedTuple):
    """The specification of an option. None is valid if it is the default; `range` is closed."""

    name: str
    default: Any
    help: str
    kind: OptionType
    choices: tuple[str, ...]
    range: tuple[float, float] | None


def _define_option(
    default: Any,
    kind: OptionType,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    range: tuple[float, float] | None = None,
) -> Any:
    metadata = {"help": help, "kind": kind, "choices": choices, "range": range}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Validated options, with numbers as Python scalars. Build them with `Options.create`."""

    method: str = _define_option("symregg", OptionType.CHOICE, "How to search.", choices=METHODS)
    as_published: bool = _define_option(
        False, OptionType.FLAG, "Run the method as its paper states it, without our improvements."
    )
    rules: Any = _define_option(
        "default",
        OptionType.SOURCE,
        "Rewrite rules: a shipped set, a .rules file, text, or a list.",
    )
    constraints: Any = _define_option(
        None, OptionType.SOURCE, "Shape constraints: a .constraints file, text, or a list."
    )
    operators: str | tuple[str, ...] = _define_option(
        "+ - * / ^ square sqrt exp log sin cos tanh",
        OptionType.OPERATORS,
        "The operators that formulas may use.",
        choices=tuple(BY_NAME),
    )
    max_size: int | None = _define_option(
        None,
        OptionType.INTEGER,
        "Most nodes in a formula (default: 40 to 80, the more rows and inputs the larger).",
        range=(1, 200),
    )
    complexity: str = _define_option(
        "weighted",
        OptionType.CHOICE,
        "What a form costs: less the more it looks like real laws, or its count of nodes.",
        choices=("weighted", "nodes"),
    )
    evaluations: int | None = _define_option(
        None,
        OptionType.INTEGER,
        f"Stop after this many formulas ({DEFAULT_EVALUATIONS:,} unless seconds is given).",
        range=(1, math.inf),
    )
    seconds: float | None = _define_option(
        None, OptionType.NUMBER, "Stop after this many seconds.", range=(0.001, math.inf)
    )
    loss: str = _define_option(
        "auto",
        OptionType.CHOICE,
        "What the fit minimises: by default, squared errors that suit the noise. "
        "Also a formula in f and the columns.",
        choices=tuple(LOSSES),
    )
    features: Any = _define_option(
        None, OptionType.COLUMNS, "The input columns (default: all other columns of numbers)."
    )
    sigma: Any = _define_option(
        None,
        OptionType.COLUMN,
        "The target's error bars: a column or a number. For inputs too, as in y=dy,x=0.1.",
    )
    trials: Any = _define_option(
        None, OptionType.COLUMN, "For the binomial loss, each row's trials: a column or a number."
    )
    view: Any = _define_option(None, OptionType.COLUMN, "The column that names each row's view.")
    time: Any = _define_option(
        None, OptionType.COLUMN, "The column along which errors may be correlated."
    )
    validation: float | str = _define_option(
        0.0,
        OptionType.NUMBER,
        "Share of rows kept out of parameter fitting, on which formulas are ranked. "
        "Or a column, to keep out whole groups.",
        range=(0, 0.9),
    )
    max_params: int | None = _define_option(
        None,
        OptionType.INTEGER,
        "At most this many parameters, which may then recur in a formula.",
        range=(0, 100),
    )
    fit_iterations: int = _define_option(
        100, OptionType.INTEGER, "Most optimiser steps per starting point.", range=(1, 100_000)
    )
    fit_starts: int = _define_option(
        2, OptionType.INTEGER, "Starting points of the optimiser per formula.", range=(1, 1000)
    )
    population: int = _define_option(
        1000, OptionType.INTEGER, "Individuals in nsga2, nsga3 and gp.", range=(2, 100_000)
    )
    start: tuple[str, ...] | None = _define_option(
        None, OptionType.FORMULAS, "Formulas to begin from."
    )
    seed: int = _define_option(
        0, OptionType.INTEGER, "The same seed repeats a search.", range=(0, math.inf)
    )
    workers: int | None = _define_option(
        None, OptionType.INTEGER, "Threads to use (default: all cores).", range=(1, 1024)
    )
    progress: bool = _define_option(True, OptionType.FLAG, "Show progress while searching.")
    memory: int = _define_option(
        500,
        OptionType.INTEGER,
        "MB that the e-graph may hold before it is pruned.",
        range=(1, math.inf),
    )
    checkpoint: str | None = _define_option(
        None, OptionType.PATH, "Save the search to this file as it runs."
    )
    checkpoint_seconds: float = _define_option(
        60.0, OptionType.NUMBER, "Seconds between checkpoints.", range=(0, math.inf)
    )
    client: Any = _define_option(
        None, OptionType.CLIENT, "A Dask Client: each of its workers searches as an island."
    )

    def __post_init__(self) -> None:
        for name in SPECS:
            object.__setattr__(self, name, validate_option(name, getattr(self, name)))
        if self.constraints is None and self.rules in (None, "default"):  # nothing is defined
            for word in self.custom_operators:
                _parse_operator(word)

    @classmethod
    def create(cls, **options: Any) -> Self:
        """Return the options for a user's keyword arguments, rejecting unknown names."""
        for name in options:
            if name not in SPECS:
                raise SrlangError(f"Unknown option '{name}'. {_format_suggestion(name, SPECS)}")
        return cls(**options)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with the given options changed."""
        return self.create(**{name: getattr(self, name) for name in SPECS} | changes)

    @property
    def budget(self) -> tuple[int | None, float | None]:
        """The limits on evaluations and on seconds. At least one is set."""
        if self.evaluations is None and self.seconds is None:
            return DEFAULT_EVALUATIONS, None
        return self.evaluations, self.seconds

    @cached_property
    def worker_count(self) -> int:
        return self.workers or cpu_count()

    @property
    def operator_codes(self) -> tuple[Op, ...]:
        """The operators in table order, so that the order given does not affect a search."""
        return tuple(sorted({_parse_operator(word) for word in _filter_builtins(self.operators)}))

    @property
    def hidden_aliases(self) -> frozenset[Op]:
        """Those of `square`, `cube` and `recip` that the user's own `operators` does not name."""
        is_default = self.operators == SPECS["operators"].default
        return POWER_ALIASES.difference(() if is_default else self.operator_codes)

    @property
    def custom_operators(self) -> list[str]:
        """The names in `operators` that a `define` must supply."""
        return [
            word
            for word in _split_operators(self.operators)
            if word not in _filter_builtins(self.operators)
        ]


SPECS: Mapping[str, OptionSpec] = {
    f.name: OptionSpec(f.name, f.default, **f.metadata) for f in fields(Options)
}


def validate_option(name: str, value: Any) -> Any:
    """Return the normalised value of the option `name`, or raise SrlangError."""
    spec = SPECS[name]
    if spec.kind not in _VALIDATORS or (value is None and spec.default is None):
        return value
    if name == "loss" and isinstance(value, str) and re.search(r"\w.*[(*/^²]|\bf\b", value):
        return resolve_loss(value.strip()).name
    if name == "validation" and isinstance(value, str) and value.strip():
        return value  # a column, which is looked for in the data
    return _VALIDATORS[spec.kind](spec, value)


# What PySR, Operon, gplearn, SymRegg and scikit-learn call our options and choices.
_ALIASES = {
    "max_size": "maxsize max_length max_nodes max_complexity max_depth maxdepth",
    "seed": "random_state random_seed rng",
    "workers": "n_jobs procs n_threads threads cores parallelism",
    "evaluations": "niterations iterations generations gen max_evals max_evaluations max_iter",
    "seconds": "timeout timeout_in_seconds max_time time time_limit",
    "operators": "binary_operators unary_operators function_set allowed_symbols nonterminals",
    "population": "population_size pop_size npop populations",
    "progress": "verbose verbosity",
    "loss": "metric objective objectives elementwise_loss loss_function",
    "features": "variable_names feature_names inputs columns",
    "sigma": "weights sample_weight yerr errors",
    "fit_iterations": "optimizer_iterations optiter local_iterations",
    "fit_starts": "optimizer_nrestarts optrepeat",
    "max_params": "nparams",
    "start": "guesses warm_start",
    "method": "algorithm",
    "validation": "validation_fraction test_size",
    "nsga2": "nsga-ii nsgaii",
    "nsga3": "nsga-iii nsgaiii",
} | {name: loss.aliases for name, loss in LOSSES.items()}


def resolve_alias(word: str, known: Iterable[str]) -> str | None:
    """Return the name in known of which `word` is another tool's alias or a typo, or None."""
    match = [name for name in known if word.lower() in _ALIASES.get(name, "").split()]
    return match[0] if match else find_nearest_name(word, known)


def _format_suggestion(word: str, known: Iterable[str]) -> str:
    match = resolve_alias(word, known)
    return f"Did you mean '{match}'?" if match else suggest_name(word, known)


def _make_error(spec: OptionSpec, value: Any, expected: str) -> SrlangError:
    return SrlangError(f"Option '{spec.name}' must be {expected}, not {brief(value)}.")


def _validate_choice(spec: OptionSpec, value: Any) -> str:
    if not isinstance(value, str):
        raise _make_error(spec, value, f"one of {', '.join(spec.choices)}")
    if value.lower() not in spec.choices:
        raise SrlangError(
            f"Unknown {spec.name} {brief(value)}. {_format_suggestion(value, spec.choices)}"
        )
    return value.lower()


def _validate_flag(spec: OptionSpec, value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise _make_error(spec, value, "True or False")
    return bool(value)


def _validate_number(spec: OptionSpec, value: Any) -> float:
    assert spec.range is not None
    low, high = spec.range
    is_integer = spec.kind is OptionType.INTEGER
    expected = "a whole number" if is_integer else "a number"
    expected += f" of at least {low:,}" if high == math.inf else f" from {low:,} to {high:,}"
    if spec.default is None:
        expected += " (or None for the default)"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise _make_error(spec, value, expected)
    number = int(value) if isinstance(value, Integral) else float(value)
    if number > _MAX_INTEGER:
        raise _make_error(spec, value, f"at most {min(high, _MAX_INTEGER):,}")
    if not low <= number <= high or (is_integer and number % 1):
        raise _make_error(spec, number, expected)
    return int(number) if is_integer else float(number)


def _split_operators(operators: str | Iterable[str]) -> list[str]:
    text = operators if isinstance(operators, str) else " ".join(operators)
    return re.findall(r"\*\*|\w+|[^\s,;]", text)


def _filter_builtins(operators: str | Iterable[str]) -> list[str]:
    return [w for w in _split_operators(operators) if find_operator(w) or not w.isidentifier()]


def _parse_operator(word: str) -> Op:
    if (operator := find_operator(word)) is None:
        raise SrlangError(
            f"Unknown operator {brief(word)} in option 'operators'. {suggest_name(word, BY_NAME)}"
        )
    return operator.op


def _validate_operators(spec: OptionSpec, value: Any) -> str | tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        value = tuple(value)
    named = isinstance(value, str | tuple) and all(isinstance(word, str) for word in value)
    if not named or not _split_operators(value):
        raise _make_error(spec, value, 'a string or list of operators such as "+ - * / exp"')
    for word in _filter_builtins(value):
        _parse_operator(word)
    return value


def _validate_formulas(spec: OptionSpec, value: Any) -> tuple[str, ...] | None:
    is_iterable = isinstance(value, Iterable) and not isinstance(value, str)
    formulas = [getattr(item, "formula", item) for item in (value if is_iterable else [value])]
    if not all(isinstance(formula, str) for formula in formulas):
        raise _make_error(spec, value, 'a formula such as "a*x + b", a Model, or a list of those')
    return tuple(formulas) or None


def _validate_path(spec: OptionSpec, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise _make_error(spec, value, "the path of a file")
    return os.fspath(value)


def _validate_client(spec: OptionSpec, value: Any) -> Any:
    if not all(hasattr(value, method) for method in ("submit", "scatter")):
        raise _make_error(spec, value, "a dask.distributed.Client")
    return value


_VALIDATORS: Mapping[OptionType, Callable[[OptionSpec, Any], Any]] = {
    OptionType.CHOICE: _validate_choice,
    OptionType.FLAG: _validate_flag,
    OptionType.INTEGER: _validate_number,
    OptionType.NUMBER: _validate_number,
    OptionType.OPERATORS: _validate_operators,
    OptionType.FORMULAS: _validate_formulas,
    OptionType.PATH: _validate_path,
    OptionType.CLIENT: _validate_client,
}
