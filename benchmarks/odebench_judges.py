"""Judges of a system of differential equations that use SciPy and SymPy, and not srlang."""

import math
import warnings

import numpy as np
import sympy
from scipy.integrate import odeint
from scipy.optimize import least_squares

FUNCTIONS = vars(math) | {"abs": abs, "sign": np.sign}


def compile_formulas(formulas):
    """Return the right-hand side f(state, time) of `formulas`, which are Python text by state."""
    source = f"lambda {', '.join(formulas)}: [{', '.join(formulas.values())}]"
    function = eval(source, dict(FUNCTIONS))
    return lambda state, _=None: function(*map(float, state))


def solve(formulas, initial, times, tolerance=1e-8):
    """Return the solution [time, state] by LSODA, or NaN if it fails."""
    try:
        with warnings.catch_warnings(action="error"):
            field = compile_formulas(formulas)
            return odeint(field, initial, times, rtol=tolerance, atol=tolerance / 100, mxstep=2000)
    except ArithmeticError, TypeError, ValueError, Warning:
        return np.full((len(times), len(initial)), math.nan)


@np.errstate(all="ignore")
def compute_r2(expected, predicted):
    """Return the variance-weighted R², which is -inf for a failed solution."""
    r2 = 1 - np.sum((expected - predicted) ** 2) / np.sum((expected - expected.mean(axis=0)) ** 2)
    return float(r2) if np.isfinite(r2) else -math.inf


@np.errstate(all="ignore")
def has_true_structure(formula, truth, names, points):
    """Return whether other numbers make `formula` equal `truth` at `points`, using every term."""
    symbols = sympy.symbols(names, real=True)
    formula, truth = (
        sympy.sympify(x, dict(zip(names, symbols, strict=True))) for x in (formula, truth)
    )
    shapes = [term.as_coeff_Mul()[1] for term in _expand_numerators(formula)]
    numbers = sorted({number for shape in shapes for number in shape.atoms(sympy.Float)})
    unknowns = [sympy.Dummy() for _ in numbers]
    shapes = [shape.xreplace(dict(zip(numbers, unknowns, strict=True))) for shape in shapes]
    evaluate_shapes = sympy.lambdify([*symbols, *unknowns], shapes)
    target = sympy.lambdify(symbols, truth)(*points.T) * np.ones(len(points))

    def fit_terms(values):
        columns = np.broadcast_arrays(target, *evaluate_shapes(*points.T, *values))[1:]
        design = np.nan_to_num(np.transpose(columns), posinf=0, neginf=0)
        design = design / (np.linalg.norm(design, axis=0) + 1e-300)
        return design * np.linalg.lstsq(design, target)[0]

    def compute_residuals(values):
        return (fit_terms(values).sum(axis=1) - target) / np.linalg.norm(target)

    values = np.array(numbers, float)
    if numbers:
        values = least_squares(compute_residuals, values, xtol=1e-14, ftol=1e-14, gtol=1e-15).x
    sizes = np.linalg.norm(fit_terms(values), axis=0) / np.linalg.norm(target)
    return bool(np.linalg.norm(compute_residuals(values)) < 1e-7 and sizes.min() > 1e-6)


def _expand_numerators(expr):
    terms = []
    for term in sympy.Add.make_args(expr):
        numerator, denominator = term.as_numer_denom()
        terms += [x / denominator for x in sympy.Add.make_args(sympy.expand_mul(numerator))]
    return sympy.Add.make_args(sympy.Add(*terms))
