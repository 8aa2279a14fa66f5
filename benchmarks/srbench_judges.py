"""Whether a formula is the law: by SRBench's rule, or by refitting it to exact rows."""

import math
import signal

import numpy as np
import sympy
from scipy.optimize import least_squares

from srlang.expr.export import to_sympy
from srlang.expr.expression import Expr, Op, number, variable
from srlang.expr.operators import evaluate

_SYMPY_SECONDS = 5
_EXACT = 1e-11  # the relative error that nine rows in ten must be within
_ROWS = 400


def is_srbench_match(law, formula):
    """With floats rounded to three decimals, the difference or the ratio simplifies to a constant.

    An input that is positive throughout is declared so. What SymPy cannot show in time is a miss.
    """
    X = law.inputs(_ROWS, seed=1)
    symbols = {
        n: sympy.Symbol(n, positive=True) if X[n].min() > 0 else sympy.Symbol(n, real=True)
        for n in X
    }
    plain = {sympy.Symbol(name, real=True): symbol for name, symbol in symbols.items()}
    truth, found = (_round_floats(to_sympy(f).subs(plain)) for f in (law.formula, formula))
    if not (found.free_symbols and truth.free_symbols) or (found / truth).has(sympy.zoo):
        return False
    for rest in found / truth, found - truth:
        with np.errstate(all="ignore"):
            values = sympy.lambdify(list(symbols.values()), rest, "scipy")(*X.to_numpy().T)
        values = np.nan_to_num(np.real(values), posinf=0, neginf=0)
        slack = 1e-6 * (np.abs(np.median(values)) + 1e-3)  # spares SymPy the hopeless cases
        if np.median(np.abs(values - np.median(values))) <= slack and _is_constant(rest):
            return True
    return False


def _round_floats(expr):
    """Pi counts as a float. Decimals become exact fractions, so that SymPy can cancel them."""
    expr = expr.subs(sympy.pi, math.pi)
    return expr.xreplace({n: sympy.Rational(f"{float(n):.3f}") for n in expr.atoms(sympy.Float)})


def _is_constant(expr):
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SYMPY_SECONDS)
    try:
        if not expr.free_symbols or not sympy.simplify(expr).free_symbols:
            return True
        return not sympy.simplify(sympy.expand(expr**2)).free_symbols  # roots in the way
    except TimeoutError:
        return False
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def is_refit_match(law, formula):
    """Exact on new rows once its numbers are refitted, and no longer so if any term is dropped.

    Some laws have a term too small to tell, so only terms beyond the law's number can be spare.
    """
    X = law.inputs(_ROWS, seed=1)
    X = X[law.values(X) != 0]
    columns, y = {name: X[name].to_numpy() for name in X}, law.values(X)
    shorter = list(_drop_each_term(formula))
    if len(shorter) <= len(list(_drop_each_term(law.formula))):
        shorter = []
    with np.errstate(all="ignore"):
        return _is_exact(formula, columns, y) and not any(_is_exact(f, columns, y) for f in shorter)


def _is_exact(formula, columns, y):
    starts = []

    def free(node, args):
        if node.op == Op.POW and node.args[1].op == Op.NUMBER and node.args[1].value.is_integer():
            args[1] = node.args[1]  # else negative bases are lost
        if node.op in (Op.NUMBER, Op.PARAM):
            starts.append(node.value)
            return variable(f"#{len(starts) - 1}")
        return Expr(node.op, tuple(args)) if args else node

    form = formula.fold(free)

    def errors(factors):
        numbers = {f"#{i}": value for i, value in enumerate(factors * starts)}
        return np.nan_to_num(evaluate(form, columns | numbers) / y - 1, nan=1e3).clip(-1e3, 1e3)

    def is_close(factors):
        return np.quantile(np.abs(errors(factors)), 0.9) < _EXACT

    ones, tight = np.ones(len(starts)), dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
    return is_close(ones) or (
        bool(starts) and is_close(least_squares(errors, ones, method="lm", max_nfev=400, **tight).x)
    )


def _drop_each_term(formula):
    if formula.op in (Op.ADD, Op.SUB):
        left, right = formula.args
        yield from (left, right if formula.op == Op.ADD else number(-1) * right)
    for position, arg in enumerate(formula.args):
        for shorter in _drop_each_term(arg):
            args = (*formula.args[:position], shorter, *formula.args[position + 1 :])
            yield Expr(formula.op, args)
