"""Optimiser options for each purpose. `steps` and `starts` are the user's options."""

from srlang.fitting.optimiser import MinibatchUse, OptimiserOptions


def for_evaluation() -> OptimiserOptions:
    return OptimiserOptions(steps=0)


def for_published_method(steps: int, starts: int, warm: bool = True) -> OptimiserOptions:
    """Return plain Levenberg-Marquardt with restarts, as the papers run it."""
    return OptimiserOptions(steps=steps, starts=starts, warm=warm)


def for_linear_scaling() -> OptimiserOptions:
    return OptimiserOptions(steps=20)


def for_small_formula(steps: int, starts: int) -> OptimiserOptions:
    """Return a large budget, since few similar formulas can make up for a poor fit."""
    return OptimiserOptions(
        steps=steps,
        starts=starts + 1,
        extra_starts=3,
        tolerance=1e-4,
        horizon=30,
        guesses=8,
        minibatch_use=MinibatchUse.RANK_STARTS,
    )


def for_large_formula(steps: int, starts: int) -> OptimiserOptions:
    """Return a small budget, since descendants resume from the fitted values."""
    return OptimiserOptions(
        steps=-(-steps // 8),
        starts=-(-starts // 2),
        extra_starts=1,
        tolerance=1e-3,
        horizon=8,
        guesses=3,
        minibatch_use=MinibatchUse.DECIDE,
    )


def for_enumeration(steps: int, starts: int) -> OptimiserOptions:
    """Return many cold starts, for a formula that is fitted once and has no parent."""
    options = for_small_formula(steps, starts)
    options.starts, options.extra_starts, options.warm = 16 * starts, 100, False
    return options


def for_refinement() -> OptimiserOptions:
    """Return a few steps for a nearly converged fit, on more rows or with penalties."""
    return OptimiserOptions(steps=12, tolerance=1e-4, horizon=5)


def for_single_start(steps: int) -> OptimiserOptions:
    """For each of the many starts of `refit`."""
    return OptimiserOptions(steps=steps, tolerance=1e-7)


def for_front_model(is_large: bool) -> OptimiserOptions:
    """For a model of the front."""
    steps, tolerance = (10, 1e-6) if is_large else (500, 1e-11)
    return OptimiserOptions(steps=steps, tolerance=tolerance)


def for_final_fit(rows: int) -> OptimiserOptions:
    """Return options for full precision, with fewer steps if `rows` is large."""
    return OptimiserOptions(steps=min(max(20_000_000 // rows, 30), 5000), tolerance=1e-15)
