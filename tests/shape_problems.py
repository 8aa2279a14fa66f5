"""The shape-constrained problems of a `problems.toml`, with their constraints as source text."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path

_DIRECTIONS = {1: "monotone_inc", -1: "monotone_dec"}


@dataclass(frozen=True)
class ShapeProblem:
    name: str
    directory: Path
    formula: str | None  # measured data have none
    constraints: str
    domain: dict[str, tuple[float, float]]
    published_nmse: float  # in %; NaN if the paper has none
    published_seconds: float

    def get_path(self, split: str) -> Path:
        """Return the path for `split`: "train", "noisy_train" or "test". The target is y."""
        return self.directory / f"{self.name}_{split}.csv"


def load_problems(directory: str | Path) -> dict[str, ShapeProblem]:
    directory = Path(directory)
    entries = tomllib.loads((directory / "problems.toml").read_text(encoding="utf-8"))
    return {
        name: ShapeProblem(
            name,
            directory,
            entry.get("formula"),
            _format_constraints(entry),
            {variable: (float(lo), float(hi)) for variable, (lo, hi) in entry["domain"].items()},
            entry.get("published_nmse", math.nan),
            entry.get("published_seconds", math.nan),
        )
        for name, entry in entries.items()
    }


def _format_constraints(entry: dict) -> str:
    domain = ", ".join(f"{name} in {extent}" for name, extent in entry["domain"].items())
    lines = [f"domain {domain}", f"bounds f in {entry['bounds']}"]
    for name, sign in zip(entry["domain"], entry["signs"], strict=True):
        if sign:
            lines.append(f"{_DIRECTIONS[sign]}({name})")
    for name, start, end, sign in entry.get("regions", ()):
        lines.append(f"{_DIRECTIONS[sign]}({name}) on [{start}, {end}]")
    return "\n".join(lines) + "\n"
