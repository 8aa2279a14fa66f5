"""The methods of `Search` that read its results: the front, the posterior, queries and plots."""

from collections import Counter
from typing import Any

import pandas as pd

from srlang.errors import SrlangError
from srlang.models.model import Model
from srlang.presentation import call_presenter
from srlang.results.front import Reporter
from srlang.results.queries import Queries
from srlang.search.engine import Engine
from srlang.search.progress import is_solved


class ResultMethods:
    """A base class of `Search`, which sets the attributes whenever its engine changes."""

    engine: Engine
    reporter: Reporter
    _queries: Queries

    @property
    def models(self) -> list[Model]:
        """The front's models, simplest first. If none is feasible, the least infeasible."""
        return list(self.reporter.get_report().models)

    @property
    def best(self) -> Model:
        """The most probable feasible model."""
        report = self.reporter.get_report()
        if report.best is None:
            raise SrlangError(self._explain_no_best())
        return report.best

    @property
    def candidates(self) -> list[Model]:
        """`best`, then up to four formulas that are at least a twentieth as probable."""
        return list(self.reporter.get_report().candidates)

    @property
    def posterior(self) -> pd.DataFrame:
        """Each family of curves with its probability, the most probable first."""
        posterior = self.reporter.get_report().posterior
        rows = []
        for model in posterior.models if posterior else ():
            comparable = Model(self.best.problem, model.form, model.values)
            rows.append([model.formula, model.probability, model.complexity, comparable.loss])
        return pd.DataFrame(rows, columns=["formula", "probability", "complexity", "loss"])

    @property
    def is_solved(self) -> bool:
        """Whether a formula is exact, and the search has long found no simpler one."""
        return is_solved(self.engine.view)

    def _explain_no_best(self) -> str:
        models, evaluations = self.models, self.engine.evaluations
        if not models:
            if evaluations == 0:
                return "No formula has been evaluated yet. Call run() first."
            return "No formula so far is finite on every row. Run for longer, or add operators."
        verdicts = (v for model in models for v in model.verdicts if v.constraint.weight is None)
        blocked = Counter(v.constraint.text for v in verdicts if v.status != "proved")
        lines = [f"  {text}  (blocks {n} of {len(models)})" for text, n in blocked.most_common()]
        return (
            f"No feasible formula was found in {evaluations:,} evaluations. These constraints "
            "are not proved for the nearest models:\n" + "\n".join(lines) + "\nSee search.front "
            "and each model's verdicts. Run for longer, raise max_size, or relax a constraint."
        )

    @property
    def front(self) -> pd.DataFrame:
        """The Pareto front: each formula that fits better than all simpler ones."""
        report = self.reporter.get_report()
        columns = ["size", "complexity", "loss", "formula", "feasible"]
        if self.engine.problem.options.validation:
            columns.insert(3, "validation_loss")
        rows = [[*(getattr(m, c) for c in columns), m is report.best] for m in report.models]
        return pd.DataFrame(rows, columns=[*columns, "best"])

    @property
    def history(self) -> pd.DataFrame:
        """Every evaluated formula, in order."""
        return self._queries.get_history()

    def model(self, index: int) -> Model:
        """Return the model at `index` of `history` or `top`, fitted to convergence on all rows."""
        return self._queries.get_model(index)

    def top(
        self,
        n: int = 10,
        pattern: str | None = None,
        max_size: int | None = None,
        max_params: int | None = None,
        feasible: bool | None = None,
        by: Any = "loss",
        sigma: Any = None,
    ) -> pd.DataFrame:
        """Return the n best formulas that pass the filters, ranked by a column or new data."""
        return self._queries.find_top(n, pattern, max_size, max_params, feasible, by, sigma)

    def building_blocks(self, n: int = 10, among: int = 200) -> pd.DataFrame:
        """Return the n most frequent subexpressions of the `among` best formulas."""
        return self._queries.find_building_blocks(n, among)

    @property
    def rule_counts(self) -> dict[str, int]:
        """How often each rule has fired."""
        return self.engine.view.rule_counts

    @property
    def evaluations_saved(self) -> int:
        """The number of proposals that the e-graph recognised as visited, and so skipped."""
        return self.engine.view.evaluations_saved

    def plot_front(self, ax: Any = None) -> Any:
        """Plot loss against complexity."""
        return call_presenter("plots:plot_front", self, ax)

    def plot_candidates(self, variable: str | None = None, ax: Any = None) -> Any:
        """Plot the candidates within and beyond the data, to show where they diverge."""
        return call_presenter("plots:plot_candidates", self, variable, ax)

    def plot_convergence(self, ax: Any = None) -> Any:
        """Plot the best feasible loss against evaluations."""
        return call_presenter("plots:plot_convergence", self, ax)

    def plot_objectives(self, ax: Any = None) -> Any:
        """Plot an NSGA population's objectives in parallel coordinates."""
        return call_presenter("plots:plot_objectives", self, ax)

    def plot_fit(self, ax: Any = None) -> Any:
        return self.best.plot_fit(ax)

    def plot_residuals(self, ax: Any = None) -> Any:
        return self.best.plot_residuals(ax)

    def plot_shape(self, variable: str | None = None, at: Any = None, ax: Any = None) -> Any:
        return self.best.plot_shape(variable, at, ax)
