"""Parsing units with Pint. A spelling that has two readings is an error that shows both."""

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

lazy from pint import UnitRegistry
lazy from pint.util import ParserHelper

from srlang.errors import SrlangError, find_nearest_name
from srlang.language.dimensions import DIMENSIONLESS, OFFSET_UNITS, Dimension, to_fraction

_MAX_UNITS_LENGTH = 100
_EXPONENT = re.compile(r"(\^|\*\*)\s*([-+]?\d{1,2}(\.\d+)?|\(\s*[-+]?\d{1,2}([./]\d+)?\s*\))")
_NUMBER = re.compile(r"(?<![\w.])(\d+\.?\d*(e[-+]?\d+)?)")
_BARE_EXPONENT = re.compile(r"(?<=[^\W\d_])(-\d|[2-4])(?![\w.])")  # kg/m3, m s-1

# Common spellings that Pint lacks or reads as something else, and Pint's spelling of each.
_SPELLINGS = {
    r"(?<=\w)(?=[°º˚℃])": " ",  # W/m°C has no millidegrees
    r"(?:[°º˚]|\bdeg(?:rees?)?|\bo(?=C)) ?([CFK])(?:elsius|ahrenheit|elvin)?\b": r"deg\1",
    r"\bmm Hg\b": "mmHg",
    r"℃|\bCelsius\b": "degC",
    r"\b(?:mol|wt|vol|at|mass)\.?[ -]?%|% ?(?:\(?[wv]/[wv]\)?|RH|mol|wt|vol)(?!\w)|\bpct\b": "%",
    r"\b(?:pH|pp[bt]v?|ppmv|dB[mWu])\b": "1",
    r"\b([mkµμ]?Pa|N|J|[kcmµμ]m)s(?=\^|\*\*|[⁻²])": r"\1*s",  # the exponent belongs to s alone
    r"\b([mkµμ]?Pa|N|J)s\b": r"(\1*s)",
    r"(?<=m)([23])(?=[Ksh]\b)": r"^\1*",  # W/m2K
    r"(?<=\w)\.(?=[^\W\d])|[·⋅×]": "*",
}
# Spellings with two readings, and how to write each reading.
_AMBIGUITIES = {
    r"\b(?:AU|au|a\*u\.?)(?!\w)": ("astronomical_unit", "1"),
    r"\bG\b": ("tesla", "gauss"),  # in SI, or with the dimension of the Gaussian system
    r"\bmK(?=.)\b|(?<=.)\bmK\b": ("(m*K)", "millikelvin"),
    r"\bTm\b": ("(T*m)", "terameter"),
    r"\bms(?= ?(?:\^|\*\*)? ?\(?[-⁻])": ("m*s", "millisecond"),
    r"(?<=g/)ms(\^\d)?\b": (r"(m*s\1)", r"millisecond\1"),
    r"\bm(yr|a)\b": (r"m*\1", r"M\1"),
}
# In a table's header, these letters are as likely to be degrees as the SI units.
_HEADER_AMBIGUITIES = {r"\bC\b": ("degC", "coulomb"), r"\bF\b": ("degF", "farad")}
_PRODUCT_AFTER_SLASH = re.compile(r"/ *([^/* ]+(?:[* ]+[^/* ]+)+)")
# With a prefix these are accidents of abbreviation: nd is no nanoday, and cfm no centifermi.
_UNPREFIXED = {"day", "hour", "minute", "pint", "carat", "fermi", "unified_atomic_mass_unit"}


@cache
def _get_registry() -> Any:
    return UnitRegistry()


def parse_units(text: str, *, from_header: bool = False) -> Dimension:
    """The dimension of units such as "N*m^2/kg^2". A name in square brackets is one's own."""
    spelled = _normalise_exponents(text)
    for pattern, replacement in _SPELLINGS.items():
        spelled = _replace_outside_brackets(pattern, replacement, spelled)
    spelled = _normalise_exponents(spelled)
    for pattern, readings in (_AMBIGUITIES | (_HEADER_AMBIGUITIES if from_header else {})).items():
        first, second = (_replace_outside_brackets(pattern, each, spelled) for each in readings)
        if first != second:
            raise _make_ambiguity_error(text, first, second)
    powers = _parse_powers(spelled, text)
    _refuse_product_after_slash(spelled, text)
    names = {_expand_name(name, spelled, text): power for name, power in powers.items()}
    # Within a product or a quotient, a degree is a temperature difference.
    offset = next(
        (n for n, unit in OFFSET_UNITS.items() if names == {_get_registry().get_name(unit): 1}), 0.0
    )
    written = Dimension.from_powers(
        (name, to_fraction(float(power))) for name, power in names.items()
    )
    return replace(parse_units_literally(spelled), offset=offset, unit_names=str(written))


def parse_units_literally(text: str) -> Dimension:
    """The dimension by Pint's own reading, with no offset and no check for ambiguity."""
    result = DIMENSIONLESS
    for name, power in _parse_powers(_normalise_exponents(text), text).items():
        result *= _get_unit_dimension(name) ** to_fraction(float(power))
    return result


def _normalise_exponents(text: str) -> str:
    if len(text) > _MAX_UNITS_LENGTH:
        raise SrlangError(
            f"These units are longer than the limit of {_MAX_UNITS_LENGTH} characters."
        )
    return "1" if text == "-" else _BARE_EXPONENT.sub(r"^\1", text.replace("−", "-"))


def _replace_outside_brackets(pattern: str, replacement: str, text: str) -> str:
    return re.sub(
        rf"\[.*?\]|{pattern}",
        lambda m: m[0] if m[0].startswith("[") else m.expand(replacement),
        text,
    )


def _make_ambiguity_error(text: str, first: str, second: str) -> SrlangError:
    return SrlangError(f"'{text}' could mean {first} or {second}. Write the one that you mean.")


def _refuse_product_after_slash(spelled: str, text: str) -> None:
    """Arithmetic reads J/kg K as (J/kg)*K, and most authors mean J/(kg*K)."""
    flat = _EXPONENT.sub(lambda match: "_" * len(match[0]), spelled)
    flat = re.sub(r" +(?=_)", lambda match: "_" * len(match[0]), flat)
    while True:  # from the innermost parentheses outwards, keeping every index
        inner = re.search(r"\([^()]*\)", flat)
        start, end = (inner.start() + 1, inner.end() - 1) if inner else (0, len(flat))
        if found := _PRODUCT_AFTER_SLASH.search(flat, start, end):
            factors = re.finditer(r"[^* ]+", " " * found.start(1) + found[1])
            divisor, *others = (spelled[slice(*factor.span())] for factor in factors)
            before, after, rest = (
                spelled[: found.start()].rstrip(),
                spelled[found.end() :],
                "*".join(others),
            )
            raise _make_ambiguity_error(
                text, f"{before}/({divisor}*{rest}){after}", f"{before}*{rest}/{divisor}{after}"
            )
        if not inner:
            return
        flat = flat[: inner.start()] + "_" * len(inner[0]) + flat[inner.end() :]


def _expand_name(name: str, spelled: str, text: str) -> str:
    """Return Pint's full name for the unit `name`, unless Pint finds it only by accident."""
    dimension, registry = _get_unit_dimension(name), _get_registry()
    if name.startswith("[") or name == "dimensionless":
        return name
    prefix, root, _ = registry.parse_unit_name(name)[0]
    if prefix and root in _UNPREFIXED:
        raise SrlangError(f"Unknown unit '{name}'. For a dimension of your own, write [{name}].")
    stem = name.removesuffix("s")
    is_plural = (
        stem != name and stem and registry.parse_unit_name(stem)[:1] == ((prefix, root, ""),)
    )
    is_word = stem in (prefix + root, "lb") or (len(stem) > 3 and stem.islower())
    if is_plural and not is_word and dimension != _get_unit_dimension("s"):  # eVs, but not hrs
        raise _make_ambiguity_error(
            text, spelled.replace(name, f"{stem}*s"), spelled.replace(name, stem)
        )
    return prefix + root


def _parse_powers(spelled: str, text: str) -> dict[str, Any]:
    # Pint computes with the numbers that it meets, so a tower of powers would never end.
    rest = _EXPONENT.sub("^", spelled)
    is_malformed = re.search(r"\^\s*\^|\*\*|[-+]", rest) or rest.count("^") != len(
        _EXPONENT.findall(spelled)
    )
    if not is_malformed and all(found[1] == "1" for found in _NUMBER.finditer(rest)):
        # Its parser lets errors of Python's tokenizer and of arithmetic through.
        with suppress(Exception):
            return dict(
                ParserHelper.from_string(spelled.replace("%", " percent ").replace("°", "deg"))
            )
    raise SrlangError(
        f"'{text}' cannot be read as units. Write them like kg*m/s^2, with no factor in "
        "front, and 1 for a pure number."
    )


def _get_unit_dimension(name: str) -> Dimension:
    registry = _get_registry()
    try:
        powers = registry.get_dimensionality(name)
    except AttributeError, KeyError, ValueError:
        if name.startswith("["):
            return Dimension(((name, Fraction(1)),))
        meant = find_nearest_name(name, registry)
        advice = f"Did you mean '{meant}'? " if meant else ""
        raise SrlangError(
            f"Unknown unit '{name}'. {advice}For a dimension of your own, write [{name}]."
        ) from None
    return Dimension.from_powers(
        (base, to_fraction(float(power))) for base, power in powers.items()
    )
