"""Extraction of the most readable equal form, by textbook.rules or the user's rules."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from srlang.egraph.compiler import Rewrite
from srlang.egraph.proofs import iter_firings
from srlang.egraph.saturation import Saturation, compile_for_saturation
from srlang.expr.expression import Expr, Op, hole, variable
from srlang.expr.power_aliases import POWER_ALIASES
from srlang.language import load_rules
from srlang.language.statements import Range, Rule, RuleSet

_STEPS, _NODES_PER_TOKEN = 4, 12
_MAX_SIZE = 30  # nodes; one identity will not make a larger formula readable
_ARITHMETIC = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG}
# Extraction costs. An ordinary node costs 1.
_ORIGINAL_COST, _USER_RULE_COST, _ALIAS_COST, _FUNCTION_COST, _BANNED_COST = (
    0.99,
    0.01,
    3.0,
    3.0,
    1e6,
)


class _Variant(NamedTuple):
    """One way to write an e-class: a pattern whose holes stand for other classes."""

    cost: float
    pattern: Expr
    holes: Mapping[str, int]
    is_ordered: bool = True


_Function = tuple[Op, frozenset[str]]  # with the names in its argument


class _SubtreeSummary(NamedTuple):
    functions: list[_Function]
    names: frozenset[str]
    has_coefficient: bool


class _Extraction(NamedTuple):
    cost: float
    position: int  # of its first leaf in the original formula
    expr: Expr


@cache
def _load_textbook_rules() -> RuleSet:
    return load_rules("textbook")


def _count_functions(expr: Expr) -> Counter[Op]:
    return Counter(
        node.op for node in expr.iter_nodes() if node.args and node.op not in _ARITHMETIC
    )


def _group_functions(expr: Expr) -> list[list[_Function]]:
    """Return the groups of functions joined by arithmetic alone, without coefficients."""
    found: list[list[_Function]] = []

    def combine(node: Expr, args: list[_SubtreeSummary]) -> _SubtreeSummary:
        if not args:
            return _SubtreeSummary([], frozenset([node.name]) - {""}, node.op == Op.SHARED)
        names = args[0].names | args[-1].names
        if node.op in (Op.MUL, Op.DIV, Op.NEG):
            functions = [function for arg in args for function in arg.functions]
            return _SubtreeSummary(functions, names, any(arg.has_coefficient for arg in args))
        found.extend(arg.functions for arg in args)
        if node.op in (Op.ADD, Op.SUB):
            plain = (arg for arg in args if not arg.has_coefficient)
            return _SubtreeSummary(
                [function for arg in plain for function in arg.functions], names, False
            )
        if node.op in (Op.POW, Op.SQUARE):  # a square counts as a second copy
            return _SubtreeSummary(args[0].functions * 2, names, False)
        return _SubtreeSummary([(node.op, names)], names, False)

    return [each for each in (expr.fold(combine).functions, *found) if len(each) > 1]


@cache
def _list_rule_requirements() -> list[tuple[Counter[Op], bool]]:
    """Return the functions that each rule requires, and whether they share an argument."""
    lefts = [rule.left for rule in _load_textbook_rules().rules]
    groups = ((max(_group_functions(left), key=len, default=[]), left) for left in lefts)
    return [
        (Counter(op for op, _ in functions), len(left.get_names(Op.HOLE)) == 1)
        for functions, left in groups
        if functions
    ]


def _may_match(tree: Expr) -> bool:
    """Return whether a textbook rule could match `tree`, without building an e-graph."""
    if all(node.op < Op.NEG or node.op in (*_ARITHMETIC, Op.POW) for node in tree.iter_nodes()):
        return False
    for functions in _group_functions(tree):
        for required, shares_argument in _list_rule_requirements():
            groups = [[op for op, names in functions if names == own] for _, own in functions]
            groups = groups if shares_argument else [[op for op, _ in functions]]
            if any(all(group.count(op) >= n for op, n in required.items()) for group in groups):
                return True
    return False


def apply_textbook_rules(
    tree: Expr, ranges: Mapping[str, Range], operators: Collection[Op]
) -> Expr | None:
    """Return the cheapest form by textbook.rules, or None if its functions are the same."""
    if tree.size > _MAX_SIZE or not _may_match(tree):
        return None
    form = _find_cheapest_form(tree, _load_textbook_rules(), ranges, operators)
    return None if _count_functions(form) == _count_functions(tree) else form


def apply_user_rules(
    tree: Expr, rules: RuleSet, ranges: Mapping[str, Range], operators: Collection[Op]
) -> Expr | None:
    """Return `tree` rewritten left to right by the user's rules, or None if unchanged."""
    own = tuple(rule for rule in rules.rules if not rule.shipped)
    if not own or not (rules := _add_regrouping_rules(own)).rules:
        return None
    form = _find_cheapest_form(tree, rules, ranges, operators)
    return None if form == tree else form


@lru_cache(maxsize=8)
def _add_regrouping_rules(own: tuple[Rule, ...]) -> RuleSet:
    """Return the rules of `own` that have no `param`, plus the regrouping rules."""
    usable = [
        r
        for r in own
        if all(n.op != Op.PARAM for n in (*r.left.iter_nodes(), *r.right.iter_nodes()))
    ]
    regrouping = [
        r for r in _load_textbook_rules().rules if r.reversible or not _count_functions(r.left)
    ]
    # Trusted rules may grow a formula where it has a pole. Its values are checked afterwards.
    usable = [replace(rule, assumed=True) for rule in usable]
    return RuleSet((*usable, *regrouping) if usable else ())


def _find_cheapest_form(
    tree: Expr, rules: RuleSet, ranges: Mapping[str, Range], operators: Collection[Op]
) -> Expr:
    # As variables, parameters have ranges that guards can test.
    leaves = {leaf.name: leaf for leaf in tree.iter_nodes() if leaf.name}
    has_user_rules = not rules.rules[0].shipped
    saturation = Saturation(compile_for_saturation(rules), ranges, explains=has_user_rules)
    root = saturation.add(tree.map_leaves(lambda x: variable(x.name) if x.name else x))
    parts = saturation.get_subtree_classes()
    saturation.run(_STEPS, len(ranges) + _NODES_PER_TOKEN * tree.size)

    variants: dict[int, list[_Variant]] = defaultdict(list)
    preferred = [*_list_user_variants(saturation)] if has_user_rules else []
    if has_user_rules and not preferred:
        return tree
    for cls, variant in (
        *preferred,
        *_list_original_variants(tree, parts),
        *_list_member_variants(saturation, root),
    ):
        if any(node.args and node.op not in operators for node in variant.pattern.iter_nodes()):
            variant = variant._replace(cost=_BANNED_COST)
        holes = {name: saturation.find(part) for name, part in variant.holes.items()}
        variants[saturation.find(cls)].append(variant._replace(holes=holes))
    positions = {saturation.find(cls): position for position, cls in reversed([*enumerate(parts)])}
    form = _extract(variants, positions)[saturation.find(root)].expr
    return form.map_leaves(lambda x: leaves.get(x.name, x))


def _make_variant(op: Op, args: list[int], cost: float, is_ordered: bool = True) -> _Variant:
    pattern = Expr(op, (hole("a"), hole("b"))[: len(args)])
    cost += _ALIAS_COST if op in POWER_ALIASES else 0 if op in _ARITHMETIC else _FUNCTION_COST
    return _Variant(cost, pattern, dict(zip("ab", args, strict=False)), is_ordered)


def _list_original_variants(tree: Expr, parts: list[int]) -> Iterator[tuple[int, _Variant]]:
    stack: list[int] = []
    for node, cls in zip(tree.iter_nodes(), parts, strict=True):
        start = len(stack) - len(node.args)
        if node.args and (node.get_names() or node.get_names(Op.SHARED)):
            yield cls, _make_variant(node.op, stack[start:], _ORIGINAL_COST)
        else:  # 4*pi is kept, though the graph folds it
            yield cls, _Variant(_ORIGINAL_COST - 0.001 * node.size, node, {})
        stack[start:] = [cls]


def _list_member_variants(saturation: Saturation, root: int) -> Iterator[tuple[int, _Variant]]:
    for cls, members in saturation.get_members([root]).items():
        if (wider := saturation.resolve(cls)) != cls:
            yield cls, _Variant(_USER_RULE_COST, hole("a"), {"a": wider})
        for node, op, args in members:
            if args:
                yield cls, _make_variant(op, args, 1.0, is_ordered=op not in (Op.ADD, Op.MUL))
            else:
                yield cls, _Variant(1.0, saturation.get_leaf(node), {})


def _list_user_variants(saturation: Saturation) -> Iterator[tuple[int, _Variant]]:
    """Yield the right side of each one-way user rule, at each e-class that it matched."""
    for rewrite, registers in iter_firings(saturation):
        if _is_one_way_user_rule(rewrite):
            holes = {n: registers[rewrite.registers[n]] for n in rewrite.right.get_names(Op.HOLE)}
            yield registers[0], _Variant(_USER_RULE_COST, rewrite.right, holes)


def _is_one_way_user_rule(rewrite: Rewrite) -> bool:
    return not rewrite.rule.shipped and not rewrite.rule.reversible


def _extract(
    variants: Mapping[int, list[_Variant]], positions: Mapping[int, int]
) -> dict[int, _Extraction]:
    """Return each e-class's cheapest form, by fixed-point iteration."""
    chosen: dict[int, _Extraction] = {}
    improved = True
    while improved:
        improved = False
        for cls, options in variants.items():
            for cost, pattern, holes, is_ordered in options:
                if not all(part in chosen for part in holes.values()):
                    continue
                parts = [chosen[part] for part in holes.values()]
                cost += sum(part.cost for part in parts)
                if cls not in chosen or cost < chosen[cls].cost - 1e-9:
                    parts = parts if is_ordered else sorted(parts, key=lambda part: part.position)
                    position = min(
                        (part.position for part in parts), default=positions.get(cls, -1)
                    )
                    exprs = dict(zip(holes, (part.expr for part in parts), strict=True))
                    chosen[cls], improved = (
                        _Extraction(cost, position, _fill_holes(pattern, exprs)),
                        True,
                    )
    return chosen


def _fill_holes(pattern: Expr, holes: Mapping[str, Expr]) -> Expr:
    """Substitute `holes` into `pattern`, left-associated so that it needs no brackets."""

    def combine(node: Expr, args: list[Expr]) -> Expr:
        if not args:
            return holes[node.name] if node.op == Op.HOLE else node
        return _associate_left(node.op, *args) if len(args) == 2 else Expr(node.op, tuple(args))

    return pattern.fold(combine)


def _associate_left(op: Op, left: Expr, right: Expr) -> Expr:
    if (op, right.op) in ((Op.MUL, Op.MUL), (Op.MUL, Op.DIV), (Op.ADD, Op.ADD), (Op.ADD, Op.SUB)):
        return Expr(right.op, (_associate_left(op, left, right.args[0]), right.args[1]))
    return Expr(op, (left, right))
