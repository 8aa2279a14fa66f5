"""Physical dimensions."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

OFFSET_UNITS = {273.15: "degC", 459.67: "degF"}
_SI_UNITS = {
    "[mass]": "kg",
    "[length]": "m",
    "[time]": "s",
    "[current]": "A",
    "[temperature]": "K",
    "[substance]": "mol",
    "[luminosity]": "cd",
}


@dataclass(frozen=True)
class Dimension:
    """A product of powers of base dimensions such as "[mass]"; empty if dimensionless."""

    powers: tuple[tuple[str, Fraction], ...] = ()
    offset: float = 0.0  # value + offset is the absolute temperature: 273.15 for degC
    unit_names: str = field(default="", compare=False)  # the stated units, written out

    @classmethod
    def from_powers(cls, powers: Iterable[tuple[str, Fraction]]) -> Dimension:
        totals: dict[str, Fraction] = defaultdict(Fraction)
        for base, power in powers:
            totals[base] += power
        return cls(tuple(sorted(entry for entry in totals.items() if entry[1])))

    def __bool__(self) -> bool:
        return bool(self.powers)

    def __mul__(self, other: Dimension) -> Dimension:
        return Dimension.from_powers(self.powers + other.powers)

    def __truediv__(self, other: Dimension) -> Dimension:
        return self * other ** Fraction(-1)

    def __pow__(self, exponent: Fraction) -> Dimension:
        return Dimension.from_powers((base, power * exponent) for base, power in self.powers)

    def __str__(self) -> str:
        """Format in SI base units, in the syntax of a `units` statement."""
        if self.offset in OFFSET_UNITS:
            return OFFSET_UNITS[self.offset]

        def format_factor(base: str, power: Fraction) -> str:
            exponent = f"^{power}" if power.denominator == 1 else f"^({power})"
            return _SI_UNITS.get(base, base) + exponent * (power != 1)

        order = [*_SI_UNITS, *(base for base, _ in self.powers)]
        powers = sorted(self.powers, key=lambda entry: order.index(entry[0]))
        top = "*".join(format_factor(base, power) for base, power in powers if power > 0) or "1"
        bottom = [format_factor(base, -power) for base, power in powers if power < 0]
        text = f"{top}/({'*'.join(bottom)})" if len(bottom) > 1 else "/".join([top, *bottom])
        return f"{text} with an offset of {self.offset:g}" if self.offset else text


DIMENSIONLESS = Dimension()
TEMPERATURE = Dimension((("[temperature]", Fraction(1)),))


def to_fraction(value: float) -> Fraction:
    """Return the simple fraction that rounds to `value` (1/3), or else its exact ratio."""
    near = Fraction(value).limit_denominator(1000)
    return near if float(near) == value else Fraction(value)
