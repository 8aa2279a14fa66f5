"""The prover's result for one constraint."""

from dataclasses import dataclass, field
from typing import Literal

from srlang.language.statements import Claim, Constraint
from srlang.presentation import call_presenter

Point = dict[str, float]


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether a formula meets a constraint.

    For a violation, `witness` is a point where it fails. Where one point cannot show that, as at a
    kink or a pole, `others` has the points on either side. `region` has the ranges that the
    constraint's text leaves to the domain or the data, such as "for T in [273, 513]".
    """

    status: Literal["proved", "violated", "unknown"]
    constraint: Constraint | Claim = field(hash=False)
    witness: Point | None = field(default=None, hash=False)
    reason: str = ""
    others: tuple[Point, ...] = field(default=(), hash=False)
    region: str = ""

    @property
    def statement(self) -> str:
        """The constraint's text with its region."""
        return f"{self.constraint.text} {self.region}".rstrip()

    def __bool__(self) -> bool:
        """True only for a proof, so that `all(check(...))` is safe."""
        return self.status == "proved"

    def __repr__(self) -> str:
        reason = f"; {self.reason}" if self.reason else ""
        return f"Verdict({self.status}: {self.statement}{reason})"

    def _repr_html_(self) -> str:
        return Verdicts([self])._repr_html_()


class Verdicts(list[Verdict]):
    """A list of verdicts that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return call_presenter("display:render_verdicts", self)


def format_point(point: Point) -> str:
    """Format `point` at full precision, since a witness may fail only at its exact value."""
    values = (f"{name} = {repr(value).removesuffix('.0')}" for name, value in point.items())
    return ", ".join(values) or "every point"
