"""Small searches for the tests of running and saving, and helpers to compare them."""

import numpy as np
import pandas as pd

import srlang
from srlang.models.scoring import evaluate_evidence
from srlang.results.model_diagnostics import has_singularity
from srlang.results.posterior import SINGULARITY_COST

METHODS = ["symregg", "nsga2", "nsga3", "exhaustive", "gp"]
CONSTRAINTS = "monotone_inc(a)\npositive f\nsoft concave(a)"


def make_table(rows=40, views=False):
    random = np.random.default_rng(7)
    a, b = random.uniform(1, 4, (2, rows))
    frame = pd.DataFrame({"a": a, "b": b})
    scale = 1.0
    if views:
        frame["run"] = np.resize(["cold", "warm", "hot"], rows)
        scale = np.resize([1.0, 2.0, 3.5], rows)
    return frame.assign(y=scale * a / (0.7 + a) + np.log(b) ** 2 + random.normal(0, 0.03, rows))


def make_search(method="symregg", rows=40, views=False, **options):
    defaults = {"max_size": 12, "population": 100, "progress": False, "fit_iterations": 15}
    if method == "exhaustive":
        defaults |= {"max_size": 6, "fit_starts": 1}
    view = "run" if views else None
    return srlang.Search(
        make_table(rows, views), "y", method=method, view=view, **defaults | options
    )


def dump_formulas(search):
    """Return every evaluated formula and its parameter values as bytes."""
    history = search.engine.archive.history
    tokens = history.tokens[: history.token_count]
    arrays = tokens["op"], tokens["symbol"], history.values[: history.value_count]
    return [np.nan_to_num(array).tobytes() for array in (history.get_column("length"), *arrays)]


def snapshot_search(search):
    """Return the state that two runs of the same search must agree on."""
    archive = search.engine.archive
    losses = [archive.history.get_column(name).tobytes() for name in ("loss", "score", "objective")]
    champions = archive.front.get_indices().tolist()
    return search.evaluations, dump_formulas(search), losses, champions, search.evaluations_saved


def get_best_loss(search):
    front = search.front
    return front["validation_loss" if "validation_loss" in front else "loss"].min()


def weakly_dominates(earlier, later):
    """Return whether the front `later` weakly dominates every model of `earlier`."""
    column = "validation_loss" if "validation_loss" in earlier else "loss"
    cost = "complexity" if "complexity" in earlier else "size"
    return all(
        later.loc[later[cost] <= limit, column].min() <= loss + 1e-6 * abs(loss)
        for limit, loss in zip(earlier[cost], earlier[column], strict=True)
    )


def select_most_probable(models):
    """Return the model that would be `best` among these."""

    def compute_log_posterior(model):
        return evaluate_evidence(model).log_posterior - SINGULARITY_COST * has_singularity(model)

    return max(models, key=compute_log_posterior)
