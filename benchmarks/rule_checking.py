"""The rule checker against an independent oracle on mutated shipped rules, and its speed.

python benchmarks/rule_checking.py [--mutants 200] [--seed 0]

The oracle shares only the parser with the checker: it has its own operators and points, evaluates
every point in mpmath, and fits families with SciPy.
"""

import argparse
import itertools
import operator
import random
import time
from dataclasses import replace

import mpmath as mp
import numpy as np
from scipy.optimize import least_squares

from srlang.expr.expression import Expr, Op, hole, number
from srlang.language import LanguageError, list_shipped_rule_sets, load_rules
from srlang.language.statements import GuardTest
from srlang.proving.rules.rule_check import check_rule, load_checked_rules

mp.mp.dps = 150
NOISE = mp.mpf(10) ** -100
FUNCTIONS = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.POW: operator.pow,
    Op.NEG: operator.neg,
    Op.ABS: abs,
    Op.RECIP: lambda a: 1 / a,
    Op.SQUARE: lambda a: a * a,
    Op.CUBE: lambda a: a * a * a,
    Op.POWABS: lambda a, b: abs(a) ** b,
    Op.AQ: lambda a, b: a / (1 + b * b) ** 0.5,
    Op.SQRTABS: lambda a: abs(a) ** 0.5,
}


def apply(library, op, args):
    if op in FUNCTIONS:
        return FUNCTIONS[op](*args)
    if op == Op.LOGABS:
        return library.log(abs(args[0]))
    if op == Op.CBRT:
        return library.sign(args[0]) * library.cbrt(abs(args[0]))
    return getattr(library, op.name.lower())(*args)


def evaluate_exact(expr, point, params):
    """The value over the reals, or None. `params` yields the parameters from left to right."""
    if expr.op == Op.NUMBER:
        return mp.pi * mp.sign(expr.value) if abs(expr.value) == np.pi else mp.mpf(repr(expr.value))
    if not expr.args:
        return mp.mpf(next(params)) if expr.op == Op.PARAM else point[expr.name]
    args = [evaluate_exact(arg, point, params) for arg in expr.args]
    if None in args or (expr.op == Op.TAN and abs(mp.cos(args[0])) < NOISE):
        return None
    try:
        value = apply(mp, expr.op, args)
    except ZeroDivisionError:
        return None
    if isinstance(value, mp.mpc) or not mp.isfinite(value):
        return None
    if abs(value) > 1e40 or NOISE < abs(value) < 1e-40:
        raise OverflowError
    return mp.nint(value) if abs(value - mp.nint(value)) < NOISE else value


def evaluate_float(expr, columns, params):
    if expr.op == Op.NUMBER:
        return np.float64(expr.value)
    if not expr.args:
        return np.float64(next(params)) if expr.op == Op.PARAM else columns[expr.name]
    return apply(np, expr.op, [evaluate_float(arg, columns, params) for arg in expr.args])


def is_guard_true(guard, point):
    left = evaluate_exact(guard.left, point, None)
    right = 0 if guard.right is None else evaluate_exact(guard.right, point, None)
    if left is None or right is None:
        return False
    return {
        GuardTest.GREATER: left > right,
        GuardTest.AT_LEAST: left >= right,
        GuardTest.UNEQUAL: left != right,
        GuardTest.CONST: True,
        GuardTest.INTEGER: mp.isint(left),
        GuardTest.EVEN: mp.isint(left / 2),
    }[guard.test]


def sample_points(holes, rng):
    plain = [mp.mpf(x) for x in (0, 1, -1, 2, -2, 3, 0.5, -0.5)] + [mp.pi / 2]
    grid = list(itertools.product(plain, repeat=len(holes)))
    values = [[mp.mpf(rng.uniform(-4, 4)) for _ in holes] for _ in range(60)]
    values += [[rng.choice([*plain, *row, *row]) for _ in holes] for row in values]
    values += rng.sample(grid, min(len(grid), 729))
    return [dict(zip(holes, row, strict=True)) for row in values]


def evaluate_left(left, guards, points, given):
    """The points at which the rule applies, each with the left side's value."""
    for point in points:
        try:
            if all(is_guard_true(guard, point) for guard in guards):
                value = evaluate_exact(left, point, iter(given))
                if value is not None:
                    yield point, value
        except OverflowError:
            continue


def is_matching(right, cases, params, tolerance):
    for point, expected in cases:
        try:
            value = evaluate_exact(right, point, iter(params))
        except OverflowError:
            continue
        if value is None or abs(value - expected) > tolerance * (1 + abs(expected)):
            return False
    return True


def fit_right_side(right, cases, given, rng):
    """Parameters with which the right side matches a few cases, from many starts."""
    cases = cases[:30]
    columns = {name: np.array([float(p[name]) for p, _ in cases]) for name in cases[0][0]}
    target = np.array([float(value) for _, value in cases])

    def residuals(params):
        with np.errstate(all="ignore"):
            misses = np.arcsinh(evaluate_float(right, columns, iter(params))) - np.arcsinh(target)
        return np.resize(np.nan_to_num(misses, nan=50, posinf=50, neginf=50), 30)

    for _ in range(150):
        # A pole is hard to move past a point, so some starts are the left side's own values.
        sizes = [rng.choice([*given, rng.lognormvariate(0, 1)]) for _ in range(count_params(right))]
        start = [rng.choice([-1, 1]) * size for size in sizes]
        if rng.random() < 0.3:
            start = [rng.gauss(0, 3) for _ in start]
        fit = least_squares(residuals, start, method="lm", xtol=1e-14, ftol=1e-14, max_nfev=200)
        if np.abs(fit.fun).max() < 1e-9:
            yield [round(x) if abs(x - round(x)) < 1e-9 else float(x) for x in fit.x]


def count_params(expr):
    return sum(node.op == Op.PARAM for node in expr.iter_nodes())


def is_direction_true(left, right, guards, rng):
    points = sample_points(left.get_names(Op.HOLE), rng)
    if not count_params(left) and not count_params(right):
        return is_matching(right, evaluate_left(left, guards, points, []), [], 1e-30)
    constants = [guard.left.name for guard in guards if guard.test == GuardTest.CONST]
    for draw in range(8):
        signs = [(-1) ** (draw >> i % 3) for i in range(count_params(left))]
        given = [sign * rng.uniform(0.2, 3) for sign in signs]
        fixed = {name: mp.mpf([2, -3, 0, 0.5, -1][draw % 5]) for name in constants}
        cases = list(evaluate_left(left, guards, [p | fixed for p in points[:200]], given))
        if not cases:
            continue
        fitted = fit_right_side(right, cases, given, rng) if count_params(right) else [[]]
        candidates = itertools.islice(fitted, 5)
        # A right side that only tends to 0, as param^-1 does, is not 0.
        tolerance = 1e-6 if any(value for _, value in cases) else 1e-30
        if not any(is_matching(right, cases, params, tolerance) for params in candidates):
            return False
    return True


def is_true(rule, rng):
    directions = [(rule.left, rule.right), (rule.right, rule.left)][: 1 + rule.reversible]
    return all(is_direction_true(left, right, rule.guards, rng) for left, right in directions)


def mutate_tree(expr, holes, rng):
    """Change a sign, an operator, an operand or the operands' order, at one node."""
    victim, position = rng.randrange(expr.size), itertools.count()
    opposite = {Op.ADD: Op.SUB, Op.SUB: Op.ADD, Op.MUL: Op.DIV, Op.DIV: Op.MUL}

    def rebuild(node, args):
        node = Expr(node.op, tuple(args)) if args else node
        if next(position) != victim:
            return node
        changes = [node.args[0] if node.op == Op.NEG else -node]
        if not args:
            changes += [*map(hole, holes), number(rng.choice([0, 1, 2, -1]))]
        if len(args) == 2:
            changes.append(Expr(node.op, node.args[::-1]))
        if node.op in opposite:
            changes.append(Expr(opposite[node.op], node.args))
        return rng.choice(changes)

    return expr.fold(rebuild)


def mutate_rule(rule, rng):
    if rule.guards and rng.random() < 0.5:
        dropped = rng.choice(rule.guards)
        return replace(rule, guards=tuple(guard for guard in rule.guards if guard != dropped))
    side = rng.choice(["left", "right"])
    return replace(
        rule, **{side: mutate_tree(getattr(rule, side), rule.left.get_names(Op.HOLE), rng)}
    )


def format_rule(rule):
    symbols = {GuardTest.GREATER: ">", GuardTest.AT_LEAST: ">=", GuardTest.UNEQUAL: "!="}
    guards = [
        f"{g.left} {symbols[g.test]} {g.right}" if g.right else f"{g.test.name.lower()}({g.left})"
        for g in rule.guards
    ]
    text = f"rule {rule.name}: {rule.left} {'<=>' if rule.reversible else '=>'} {rule.right}"
    return text + (" if " + " and ".join(guards) if guards else "")


def generate_mutants(shipped, count, rng):
    found = {}
    while len(found) < count:
        rule = rng.choice(shipped)
        if (text := format_rule(mutate_rule(rule, rng))) != format_rule(rule):
            try:
                found[text] = load_rules(text).rules[0]
            except LanguageError:  # the change left a variable unbound
                continue
    return found


def is_accepted(rule):
    try:
        check_rule(rule)
    except LanguageError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    shipped = load_rules(list_shipped_rule_sets()).rules

    chosen = rng.sample(shipped, 100)
    start = time.process_time()
    load_checked_rules("\n".join(map(format_rule, chosen)))
    seconds = time.process_time() - start
    families = sum(count_params(rule.left) + count_params(rule.right) > 0 for rule in chosen)
    print(f"100 rules, {families} of them with param, read and checked in {seconds:.2f} s")

    outcomes = []
    for text, rule in generate_mutants(shipped, options.mutants, rng).items():
        outcomes.append(outcome := (is_true(rule, rng), is_accepted(rule)))
        if outcome[0] != outcome[1]:
            print(f"{'refused but true' if outcome[0] else 'accepted but false'}: {text}")
    for truth, label in ((False, "false"), (True, "true")):
        rejected, accepted = outcomes.count((truth, False)), outcomes.count((truth, True))
        print(f"{rejected + accepted} {label} mutants: {rejected} refused, {accepted} accepted")


if __name__ == "__main__":
    main()
