"""Deriving regression tasks from a problem, and embedding their solutions in whole formulas."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from srlang.algebra.compact import compact_formula
from srlang.compiled import Array
from srlang.expr.expression import Expr, Op, call, hole, number, parameter, variable
from srlang.expr.operators import OPERATORS, A, B, Y, evaluate
from srlang.expr.tape import NAMED, format_shared_name, from_tape
from srlang.fitting.losses import CORE, Absolute, Loss
from srlang.fitting.probes import Probes
from srlang.language.statements import ConstraintSet
from srlang.language.vocabulary import Vocabulary
from srlang.problem.compiled_template import Rejection
from srlang.problem.feasibility import ConstraintChecker
from srlang.problem.groups import Groups
from srlang.problem.options import SPECS
from srlang.problem.problem import Problem
from srlang.problem.space import Space
from srlang.problem.template import TemplatePart
from srlang.proving.structure import match_pattern
from srlang.search.formula_list import FormulaList
from srlang.search.guides.task import RegressionTask
from srlang.search.start_formulas import apply_wrapper

_MAX_ROWS = 6000
_MIN_DISCRETE_ERROR = 0.1  # bounds the weight of a count or class that is predicted with certainty
# For each operator, every argument as a function of the result Y and the other argument.
_INVERSES = {
    Op.ADD: (Y - B, Y - A),
    Op.SUB: (Y + B, A - Y),
    Op.MUL: (Y / B, Y / A),
    Op.DIV: (Y * B, A / Y),
    Op.POW: (call(Op.POW, Y, number(1) / B), call(Op.LOG, Y) / call(Op.LOG, A)),
    Op.SQUARE: (call(Op.SIGN, A) * call(Op.SQRT, Y),),
    Op.SIGMOID: (call(Op.LOG, Y / (number(1) - Y)),),
} | {
    op: (call(inverse, Y),)
    for pair in (
        (Op.NEG, Op.NEG),
        (Op.RECIP, Op.RECIP),
        (Op.CUBE, Op.CBRT),
        (Op.EXP, Op.LOG),
        (Op.SIN, Op.ASIN),
        (Op.COS, Op.ACOS),
        (Op.TAN, Op.ATAN),
        (Op.SINH, Op.ASINH),
        (Op.TANH, Op.ATANH),
    )
    for op, inverse in (pair, pair[::-1])
}
_INVERSES[Op.SQRT] = (Y * Y,)

type Context = Mapping[str, Expr]  # a formula's named parameters and skeleton holes, by name


class TaskSource:
    """One unknown part of a formula, as a regression on its own inputs.

    The mean is `link(skeleton)`. With `groups`, the part is their scale times a function of them.
    The other parts and the named parameters are held at those of the best formula (backfitting).
    Without a `part`, the whole formula is unknown.
    """

    def __init__(
        self,
        problem: Problem,
        part: TemplatePart | None,
        link: Expr = CORE,
        groups: Groups | None = None,
    ) -> None:
        self.problem, self._link, space = problem, link, problem.space
        self._scale, template = groups.scale if groups else number(1), space.template
        if part:
            self._skeleton, self._sites = template.skeleton, [str(site) for site in part.sites]
            inputs = [template.inputs[index] for index in part.inputs]
        else:
            self._skeleton, self._sites = hole("#"), ["#"]
            inputs = [(variable(name),) for name in space.features]
        columns = {first.name for first, *_ in inputs if first.op == Op.VARIABLE}
        # Constants, and functions of other inputs, would make the inputs linearly dependent.
        inputs = [x for x in inputs if x[0].op == Op.VARIABLE or set(x[0].get_names()) - columns]
        inputs = [(group,) for group in groups.groups] if groups else inputs
        # For each input of the task, its expression in the table's columns at each call site.
        self._inputs = {
            x[0].name if x[0].op == Op.VARIABLE and len(set(x)) == 1 else f"#{index}": x
            for index, x in enumerate(inputs)
        }
        views = sorted(range(problem.views), key=lambda view: -len(problem.split[0][view]))
        sizes = [len(problem.split[0][view]) for view in views]
        self._views = [
            view for view, size in zip(views, sizes, strict=True) if 2 * size >= sizes[0]
        ]
        self._groups = (
            template.find_groups(template.parts.index(part)) if part and not groups else None
        )

    @cached_property
    def initial_task(self) -> RegressionTask:
        """The task with the untransformed target. Later tasks have its inputs and space."""
        problem, space, loss = self.problem, self.problem.space, self.problem.loss
        names, rows = tuple(self._inputs), self._select_rows(self._views[0])
        is_whole = not space.vocabulary.form and self._link == CORE and self._scale == number(1)
        overhead = self._skeleton.size + self._link.size + self._scale.size - 3
        costs = ConstraintSet(vocabulary=Vocabulary(costs=space.vocabulary.costs))
        if loss.formula or loss.link != CORE or not (is_whole or isinstance(loss, Absolute)):
            loss = Absolute() if loss.power < 2 else Loss()
        groups = self._groups
        leaves = (
            [x for e in (groups.scale, *groups.groups) for x in e.iter_nodes()] if groups else []
        )
        is_expressible = all(
            x.op != Op.SHARED and (x.op != Op.VARIABLE or x.name in names) for x in leaves
        )
        limits = space.max_size - overhead, space.max_params, space.weighted
        return RegressionTask(
            self._evaluate_inputs(0, rows, self._bind_context(None)),
            problem.data.y[rows],
            np.ones(len(rows)),
            Space(space.operators, *limits, names, stated=costs),
            loss,
            has_default_operators=problem.options.operators == SPECS["operators"].default,
            groups=groups if is_expressible else None,
            claims=[c for c in problem.constraints.probed if {*c.by, *c.region} <= set(names)],
            create_probes=(lambda: ConstraintChecker(problem).probes) if is_whole else Probes,
        )

    def build_task(
        self, round_index: int, history: FormulaList, indices: Array
    ) -> tuple[RegressionTask, Context]:
        """Return a round's task, given the best formulas' `indices`. Rounds rotate the views."""
        view = self._views[round_index % len(self._views)]
        features, losses = self.problem.data.features, history.entries["loss"][indices]
        contexts = [
            self._bind_context(from_tape(history.copy_tape(i, view), features)) for i in indices
        ]
        context = contexts[losses.argmin()] if contexts else self._bind_context(None)
        rows, calls = self._select_rows(view), range(len(self._sites))
        X = np.hstack([self._evaluate_inputs(index, rows, context) for index in calls])
        y, weights = np.hstack([self._compute_response(s, rows, context) for s in self._sites])
        is_valid = np.isfinite(X).all(axis=0) & np.isfinite(y * weights) & (weights > 0)
        parts = zip(map(self._extract_part, contexts), losses.tolist(), strict=True)
        task = replace(
            self.initial_task,
            X=np.ascontiguousarray(X[:, is_valid]),
            y=y[is_valid],
            weights=weights[is_valid],
            incumbents=[(part, loss) for part, loss in parts if part],
            is_admissible=lambda f: (
                self._embed_part(f, context)[1] in (Rejection.NONE, Rejection.SIZE)
            ),
        )
        return task, context

    def embed_solution(self, solution: Expr, context: Context) -> Iterator[Expr]:
        """Yield the admissible whole formulas, link included, that contain a task's `solution`."""
        space = self.problem.space
        # A coefficient that was rounded to 1 in one view can differ in another.
        for part in [solution, _free_coefficient(solution)][: min(self.problem.views, 2)]:
            core, fault = self._embed_part(part, context)
            whole = apply_wrapper(space.resolve_wrapper(self.problem.loss.link), core)
            is_finite = np.isfinite([node.value for node in core.iter_nodes()]).all()
            if fault == Rejection.NONE and is_finite and whole.size <= space.max_size:
                yield whole

    def _select_rows(self, view: int) -> Array:
        """Return the view's fitted rows; of many, a sample that has each column's extremes."""
        rows = self.problem.split[0][view]
        if len(rows) <= _MAX_ROWS:
            return rows
        sample = np.random.default_rng(self.problem.sample_seed).choice(rows, _MAX_ROWS, False)
        columns = (column[rows] for column in self.problem.data.X.T)
        return np.union1d(sample, rows[[i for x in columns for i in (x.argmin(), x.argmax())]])

    def _bind_context(self, mean: Expr | None) -> Context:
        """Split a formula of the history. What it does not determine is a parameter of value 1."""
        names = self.problem.space.vocabulary.parameters
        context = {name: Expr(Op.SHARED, name=name, value=1.0) for name in names}
        context |= dict.fromkeys(self._skeleton.get_names(Op.HOLE), parameter(1.0))
        if mean is None:
            return context
        renamed = {format_shared_name(NAMED + index): name for index, name in enumerate(names)}
        mean = mean.map_leaves(
            lambda x: replace(x, name=renamed.get(x.name, x.name)) if x.op == Op.SHARED else x
        )
        context |= {x.name: x for x in mean.iter_nodes() if x.op == Op.SHARED and x.name in names}
        core = mean if self._link == CORE else self.problem.loss.remove_link(mean)
        return context | (match_pattern(self._skeleton, core) or {})

    def _evaluate(self, expr: Expr, rows: Array, context: Context) -> Array:
        data, expr = self.problem.data, _substitute(expr, context)
        columns = {name: data.X[rows, data.features.index(name)] for name in expr.get_names()}
        return np.broadcast_to(evaluate(expr, columns), len(rows))

    def _evaluate_inputs(self, call_index: int, rows: Array, context: Context) -> Array:
        values = [self._evaluate(x[call_index], rows, context) for x in self._inputs.values()]
        return np.reshape(values, (len(values), len(rows)))

    def _compute_response(self, site: str, rows: Array, context: Context) -> Array:
        """Return the working response of the hole `site` and its weights, as two rows.

        Each operator above the hole is inverted. Where that is undefined, and for discrete targets,
        it is linearised at the formula of `context`, as in iteratively reweighted least squares.
        """
        problem, node = self.problem, apply_wrapper(self._link, self._skeleton)
        y, is_discrete = problem.data.y[rows], problem.loss.link != CORE
        errors = problem.loss.get_error_scale(y) if problem.sigma is None else problem.sigma[rows]
        if is_discrete:
            _, errors = problem.loss.standardise_residuals(
                y, self._evaluate(node, rows, context), None
            )
            errors = np.fmax(errors, _MIN_DISCRETE_ERROR)
            errors = errors if problem.sigma is None else errors * problem.sigma[rows]
        weights = np.ones(len(rows)) / errors
        while node.op != Op.HOLE:
            index, operator = int(site not in node.args[0].get_names(Op.HOLE)), OPERATORS[node.op]
            args = [self._evaluate(arg, rows, context) for arg in node.args]
            if node.op in _INVERSES and not is_discrete:
                solved = evaluate(_INVERSES[node.op][index], {"a": args[0], "b": args[-1], "y": y})
                args[index] = np.where(np.isfinite(solved), solved, args[index])
            known = {"a": args[0], "b": args[-1], "y": operator.value(*args)}
            slope = evaluate(operator.partials[index], known)
            y, weights = args[index] + (y - known["y"]) / slope, weights * np.abs(slope)
            node = node.args[index]
        scale = self._evaluate(self._scale, rows, context)
        return np.array([y / scale, weights * np.abs(scale)])

    def _extract_part(self, context: Context) -> Expr | None:
        """Return the part in the task's inputs, or None if it cannot be written in them."""
        part = context[self._sites[0]]
        if self._scale != number(1):
            if not (found := match_pattern(self._scale * CORE, part)):
                return None
            part = found[CORE.name]
        names = {_substitute(x[0], context): name for name, x in self._inputs.items()}

        def rename_inputs(node: Expr, args: list[Expr | None]) -> Expr | None:
            if node in names:
                return variable(names[node])
            if node.op == Op.VARIABLE or not all(args):
                return None
            if node.op == Op.SHARED:
                return parameter(node.value)
            return Expr(node.op, tuple(filter(None, args))) if args else node

        return part.fold(rename_inputs)

    def _embed_part(self, part: Expr, context: Context) -> tuple[Expr, int]:
        """Return the core of the formula that has this `part`, and its `Rejection`."""
        space, labels = self.problem.space, count()
        any_operator = part.op in self.initial_task.inverse_functions
        fill = partial(self._fill_skeleton, context=context)
        for column in space.required:  # `uses` is met by a term with a fitted coefficient
            sources = [name for name, x in self._inputs.items() if column in x[0].get_names()]
            if sources and column not in fill(part).get_names():
                part += parameter(0.0) * variable(sources[0])
        if len(self._sites) > 1:  # all calls of a function have the same parameters
            part = part.map_leaves(
                lambda x: (
                    Expr(Op.SHARED, (), f"#{next(labels)}", x.value) if x.op == Op.PARAM else x
                )
            )
        core = space.bind_names(space.strip_link(fill(part), self.problem.loss))
        return core, space.check_expr(core, any_operator)

    def _fill_skeleton(self, part: Expr, context: Context) -> Expr:
        part, fillings = part if self._scale == number(1) else self._scale * part, dict(context)
        for index, site in enumerate(self._sites):
            inputs = {name: x[index] for name, x in self._inputs.items()}
            fillings[site] = _substitute(_substitute(part, inputs, {Op.VARIABLE}), context)
        return _substitute(apply_wrapper(self._link, self._skeleton), fillings)


class JointTaskSource(TaskSource):
    """For a form with several unknown parts, where backfitting converges slowly.

    The task ignores the form. A solution is then separated: each part is what the solution implies
    for it while the columns that it does not take are held at one row.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, None)

    def _fill_skeleton(self, part: Expr, context: Context) -> Expr:
        template, data = self.problem.space.template, self.problem.data
        row = map(parameter, data.X[self.problem.split[0][0][0]].tolist())
        reference = dict(zip(data.features, row, strict=True))
        fillings = {**context, **dict.fromkeys(template.skeleton.get_names(Op.HOLE), parameter(1))}
        for unknown in template.parts:
            node, solved, site = template.skeleton, part, str(unknown.sites[0])
            while node.op in _INVERSES:
                index = int(site not in node.args[0].get_names(Op.HOLE))
                known = {"a": node.args[0], "b": node.args[-1], "y": solved}
                node, solved = node.args[index], _substitute(_INVERSES[node.op][index], known)
            own = {name for i in unknown.inputs for name in template.inputs[i][0].get_names()}
            held = {name: value for name, value in reference.items() if name not in own}
            solved = _substitute(_substitute(solved, fillings, {Op.HOLE}), context)
            solved = _substitute(solved, held, {Op.VARIABLE})
            fillings[site] = compact_formula(solved, self.problem.space.operators)
        return _substitute(template.skeleton, fillings)


def _substitute(expr: Expr, values: Context, ops: Container[Op] = (Op.HOLE, Op.SHARED)) -> Expr:
    return expr.map_leaves(lambda leaf: values.get(leaf.name, leaf) if leaf.op in ops else leaf)


def _free_coefficient(product: Expr) -> Expr:
    """Return the same function with a parameter as its leading factor."""
    if product.op in (Op.MUL, Op.DIV):
        return Expr(product.op, (_free_coefficient(product.args[0]), product.args[1]))
    if product.op in (Op.NUMBER, Op.PARAM):
        return parameter(product.value)
    return parameter(1.0) * product
