"""A fitted formula. All that it reports is computed from the formula as printed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from srlang.compiled import Array
from srlang.errors import SrlangError
from srlang.expr.export import to_code, to_sympy
from srlang.expr.expression import Expr, Op
from srlang.expr.power_aliases import expand_aliases
from srlang.expr.printing import count_written_nodes, to_text
from srlang.inference.noise_model import NoiseModel
from srlang.inference.population import ViewPopulation
from srlang.models import bands, dispersion, prediction, uncertainty
from srlang.models.population_uncertainty import PopulationUncertainty
from srlang.models.quantities import QuantityEstimator, QuantityMethods
from srlang.models.symbols import get_column_symbols, substitute_symbols
from srlang.presentation import call_presenter
from srlang.problem.new_rows import replace_data
lazy from srlang.expr.latex import to_latex
lazy from srlang.models.noise_notes import describe_noise
lazy from srlang.problem.notices import collect_notes

_NO_POPULATION = (
    "This model has no population. Name the column of subjects with view=, and the parameters "
    "that vary between them with a line such as 'random a, k' in constraints=."
)


class Model(QuantityMethods):
    """A formula with its fitted numbers, its loss and a verdict for each constraint."""

    probability: float | None = None  # its share of a search's posterior
    noise: NoiseModel | None = None  # as that posterior has it
    mixture: Sequence[bands.MixtureComponent] = ()  # the formulas that the best one's bands mix
    fitted_population: ViewPopulation | None = None  # of which `values` are the modes
    is_from_population = False  # its uncertainties are a population's, not those of its own rows

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"probability": self.probability, "noise": self.noise, "mixture": self.mixture}
        return *super().__reduce__(), state | {"fitted_population": self.fitted_population}

    @cached_property
    def population(self) -> ViewPopulation | None:
        """The distribution from which a new view draws its parameters, if the model has one."""
        if self.fitted_population or not (self.problem.has_population and self.values.size):
            return self.fitted_population
        return resolve_name("srlang.models.population_fit:estimate_population")(self)

    @cached_property
    def population_uncertainty(self) -> PopulationUncertainty | None:
        return PopulationUncertainty(self, self.population) if self.population else None

    def _list_verified_exprs(self) -> list[Expr]:
        typical = [self.fitted_population.typical_values] if self.fitted_population else []
        return [*self.view_exprs, *map(self._substitute_values, typical)]

    @property
    def _allows_new_views(self) -> bool:
        return self.problem.has_population or self.fitted_population is not None

    @property
    def _values_with_new_view(self) -> Array:
        """`values`, and then the population's typical ones if the model allows new views."""
        if not self._allows_new_views:
            return self.values
        typical = self.population.typical_values if self.population else self.values[0]
        return np.vstack([self.values, typical])

    @cached_property
    def typical(self) -> Model:
        """The population's curve: the model with the median of each parameter, and no views."""
        if not self._allows_new_views:
            raise SrlangError(_NO_POPULATION)
        values = self._values_with_new_view[-1:]
        model = Model(self.problem.merge_views(), self.form, values, self.bounds)
        if self.population_uncertainty:
            residuals = model.build_objective().compute_residuals(values).values
            found = self.population_uncertainty.of_typical_values
            model.uncertainties = [replace(found, residuals=residuals)]
            model.is_from_population = True
        return model

    def fitted_values(self) -> Array:
        """Return the prediction for each row of the table as given."""
        data, held_out = self.problem.restore_rows()
        if self.problem.all_data is None:
            return data.restore_order(self.predict_rows())
        assert held_out is not None
        predictions = np.empty(len(data.y))
        predictions[~held_out] = self.predict_rows()
        predictions[held_out] = self._on_held_out_views.predict_rows()
        return data.restore_order(predictions)

    @property
    def residuals(self) -> Array:
        """The target minus the prediction, for each row of the table as given."""
        data = self.problem.restore_rows()[0]
        return data.restore_order(data.y) - self.fitted_values()

    @cached_property
    def _on_held_out_views(self) -> Model:
        values = self._values_with_new_view[-1:]
        return Model(self.problem.select_held_out_views(), self.form, values)

    @property
    def outliers(self) -> list[int]:
        """The indices, in the table as given, of the rows that are probably outliers."""
        rows = self.problem.data.source_rows
        return sorted(row if rows is None else int(rows[row]) for row in self.problem.outliers)

    @property
    def notes(self) -> list[str]:
        """What the user should know of its data: columns left out, rows set aside, dispersion."""
        return [*collect_notes(self.problem), *describe_noise(self)]

    @property
    def theta(self) -> float | None:
        """Under the negative binomial loss, the variance is mean + mean²/theta; otherwise None."""
        if self.fitted_population:  # the views' modes would understate the dispersion
            return getattr(self.problem.loss, "theta", None)
        return dispersion.estimate_theta(self)

    @cached_property
    def size(self) -> int:
        return count_written_nodes(self.expr)

    @cached_property
    def complexity(self) -> float:
        """The description length of the form; a common node costs about 1."""
        space = self.problem.space
        cost = space.compute_complexity(space.to_tape(self.form))
        return cost if space.weighted else cost - (self.form.size - self.size)

    @property
    def expr(self) -> Expr:
        expr = self.form if self.problem.data.view_names else self.view_exprs[0]
        return expand_aliases(expr, self.problem.options.hidden_aliases)

    @cached_property
    def formula(self) -> str:
        return to_text(self.expr, columns=self.features)

    @property
    def params(self) -> dict[str, Any]:
        """Each parameter's value by name; with views, its value in each view."""
        return self._key_by_name(self.values)

    def _key_by_name(self, rows: Array) -> dict[str, Any]:
        views, columns = self.problem.data.view_names, rows.T.tolist()
        values = [
            dict(zip(views, column, strict=True)) if views else column[0] for column in columns
        ]
        return dict(zip(self.form.get_names(Op.SHARED), values, strict=True))

    @cached_property
    def views(self) -> dict[Any, Model]:
        """For each view, the model with that view's numbers and rows."""
        return {name: self.select_view(i) for i, name in enumerate(self.problem.data.view_names)}

    def select_view(self, index: int) -> Model:
        values = self.values[index : index + 1]
        model = Model(self.problem.select_view(index), self.form, values, self.bounds)
        if self.fitted_population:
            model.uncertainties, model.is_from_population = [self.uncertainties[index]], True
        return model

    @property
    def loss(self) -> float:
        return float(self.problem.to_reported_loss(self.fit.loss))

    @cached_property
    def rmse(self) -> float:
        """The root mean square of the residuals without the outliers, in the target's units."""
        residuals = np.delete(self.predict_rows() - self.problem.data.y, self.problem.outliers)
        return float(np.hypot.reduce(residuals)) / math.sqrt(len(residuals))

    @property
    def r2(self) -> float:
        """The share of the target's variance that it explains."""
        return 1 - (self.rmse / self.problem.all_rows.spread) ** 2

    @property
    def validation_loss(self) -> float | None:
        if self.problem.all_data is not None:
            return self._on_held_out_views.loss
        if self.problem.held_out is None:
            return None
        return float(self.problem.to_reported_loss(self.fit.held_out_loss, held_out=True))

    def predict(self, X: Any, view: Any = None) -> Array:
        """The formula's values. A table's columns are matched by name, an array's by position.

        With views, `view` names one, or one for each row; by default X's view column does.
        With a population, no view or a new one gives the population's curve.
        """
        data, allows_new = self.problem.data, self._allows_new_views
        inputs = prediction.read_model_inputs(data, self.form, X, view, allows_new)
        return prediction.predict(self.form, self._values_with_new_view, inputs)

    def score(
        self,
        data: Any,
        target: Any = None,
        *,
        sigma: Any = None,
        view: Any = None,
        trials: Any = None,
    ) -> float:
        """The loss on new data, which by default name their columns as the fitted data did."""
        problem = replace_data(
            self.problem, data, target, sigma, view, trials, self._allows_new_views
        )
        return Model(problem, self.form, self._values_with_new_view).loss

    @property
    def chi2(self) -> float | None:
        """The fitted rows' sum of (residual/sigma)², or Pearson's; None with no error bars."""
        if not uncertainty.has_error_bars(self):
            return None
        return float(sum(each.residuals @ each.residuals for each in self.uncertainties))

    @property
    def reduced_chi2(self) -> float | None:
        """`chi2` for each degree of freedom: near 1 if the model and the error bars are right."""
        total, dof = (
            self.chi2,
            sum(each.dof / each.shared_by for each in self.constrained_uncertainties),
        )
        return None if total is None else total / dof if dof > 0 else math.nan

    @cached_property
    def uncertainties(self) -> list[uncertainty.Uncertainty]:
        """The parameter uncertainty of each view; without views, there is one."""
        if self.fitted_population and self.population_uncertainty:
            return self.population_uncertainty.of_views
        return uncertainty.estimate_uncertainties(self)

    @cached_property
    def constrained_uncertainties(self) -> list[uncertainty.Uncertainty]:
        """The `uncertainties` subject to the value, limit and symmetry constraints."""
        if self.problem.data.time is not None and self.mixture and self.mixture[0].uncertainties:
            return self.mixture[0].uncertainties  # which allow for correlated errors
        equations = [] if self.fitted_population else uncertainty.linearise_equations(self)
        return (
            uncertainty.estimate_uncertainties(self, equations) if equations else self.uncertainties
        )

    @property
    def standard_errors(self) -> dict[str, Any]:
        """Laid out like `params`. Infinite for a parameter that the data cannot identify."""
        views = self.constrained_uncertainties
        return self._key_by_name(np.array([each.standard_errors for each in views]))

    @property
    def covariance(self) -> pd.DataFrame:
        """The parameters' covariance matrix; with views, each view's matrix in turn."""
        return uncertainty.build_covariance_table(self, self.constrained_uncertainties)

    def parameter_table(self, level: float = 0.95, method: str = "profile") -> pd.DataFrame:
        """Each parameter's value, standard error and interval: by profile likelihood, or "wald".

        With `random` parameters, this is the `population_table`.
        """
        estimator = self._build_estimator(level, method)
        if self.problem.has_population and self.values.size:
            return self.population_table(level)
        return estimator.build_parameter_table()

    def _build_estimator(self, level: float, method: str) -> QuantityEstimator:
        method = (
            "wald"
            if (self.fitted_population or self.is_from_population) and method == "profile"
            else method
        )
        known, population = self.constrained_uncertainties, self.population_uncertainty
        return QuantityEstimator(self, known, level, method, population)

    def population_table(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's typical value and its spread over the views, with their intervals."""
        if self.population_uncertainty is None:
            raise SrlangError(_NO_POPULATION)
        return self.population_uncertainty.build_table(level)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "prediction",
        view: Any = None,
        *,
        sigma: Any = None,
        trials: Any = None,
    ) -> bands.Band:
        """(low, high) for a new measurement, or with kind="confidence" for the curve itself.

        `sigma` is the new measurement's error bar: by default X's, or else the data's median.
        So are its `trials` under the binomial loss, where the band is that of a proportion.
        The band of a search's `best` allows for the choice of formula.
        """
        mixture = self.mixture or [
            bands.MixtureComponent(
                1, self, self.constrained_uncertainties, 0.0, self.population_uncertainty
            )
        ]
        return bands.compute_mixed_band(mixture, X, level, kind, view, sigma, trials)

    def rounded(self, digits: int = 3) -> Model:
        """This model with its parameters rounded to significant digits, scored and proved anew."""
        return resolve_name("srlang.models.rounding:round_parameters")(self, digits)

    def snapped(self) -> Model:
        """This model with constants such as 2, 1/2 and pi where the data allow, and refitted."""
        snapped = resolve_name("srlang.models.textbook.snapping:snap_on_request")(self)
        if self.fitted_population is None or snapped is self or not snapped.values.size:
            return snapped
        return resolve_name("srlang.models.population_fit:fit_population")([snapped])

    def sympy(self) -> Any:
        """A SymPy expression. With views its parameters are symbols, as they are in `latex`."""
        return to_sympy(self.expr)

    @cached_property
    def digits(self) -> int:
        """The significant digits shown: four, or enough to preserve the fit and proofs."""
        return resolve_name("srlang.models.rounding:find_display_digits")(self)

    def latex(
        self, digits: int | Literal["auto"] | None = "auto", *, symbolic: bool = False
    ) -> str:
        """Return LaTeX. With `symbolic`, constants and parameters appear by name."""
        expr = substitute_symbols(self, self.form) if symbolic else self.expr
        names = get_column_symbols(self).values() if symbolic else (self.target, *self.features)
        return to_latex(expr, self.digits if digits == "auto" else digits, names)

    def to_python(self, name: str = "model") -> str:
        """The source of a stand-alone NumPy function of the features, in order."""
        return to_code(self._get_export_expr("to_python()"), self.features, "python", name)

    def to_code(self, language: str, name: str = "f") -> str:
        """A function of the features, in order, in "c", "fortran", "julia", "jax" or "torch".

        For "excel" it is a cell's formula, which takes the features from A2, B2, and so on.
        """
        return to_code(
            self._get_export_expr(f"to_code({language!r})"), self.features, language, name
        )

    def _get_export_expr(self, export: str) -> Expr:
        if self.problem.data.view_names and self.values.size:
            raise SrlangError(
                "This model has other numbers in each view. Export one view, as in "
                f"model.views[{self.problem.data.view_names[0]!r}].{export}"
                + f", or the population's curve, model.typical.{export}" * self._allows_new_views
                + "."
            )
        return self.expr

    def plot_fit(self, ax: Any = None) -> Any:
        """The data and the model: against the input if there is one, else against each other."""
        return call_presenter("plots:plot_fit", self, ax)

    def plot_residuals(self, ax: Any = None) -> Any:
        return call_presenter("plots:plot_residuals", self, ax)

    def plot_shape(self, variable: str | None = None, at: Any = None, ax: Any = None) -> Any:
        """The curve along one variable over its constrained region, the others held `at` values."""
        return call_presenter("plots:plot_shape", self, variable, at, ax)

    def _repr_html_(self) -> str:
        return call_presenter("display:render_model", self)

    def __repr__(self) -> str:
        formula = to_text(self.expr, digits=self.digits, columns=self.features)
        target = self.problem.data.target_label
        return f"Model({target} = {formula}, size={self.size}, loss={self.loss:.4g})"
