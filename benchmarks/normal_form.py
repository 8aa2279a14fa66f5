"""A judge of duplicates that knows nothing of the e-graph.

Sums and products are flattened and sorted, with signs and inverses carried along, and whatever is
made of parameters and numbers alone becomes one parameter.
"""

from srlang.expr.expression import Op

PARAM = ("param",)
_GROUPS = {
    Op.ADD: ("sum", (1, 1)),
    Op.SUB: ("sum", (1, -1)),
    Op.NEG: ("sum", (-1,)),
    Op.MUL: ("product", (1, 1)),
    Op.DIV: ("product", (1, -1)),
    Op.RECIP: ("product", (-1,)),
}


def to_normal_form(expr):
    return expr.fold(_combine_node)


def _combine_node(node, args):
    if not args:
        return PARAM if node.op == Op.PARAM else (node.op.name, node.name or repr(node.value))
    if PARAM in args and all(arg == PARAM or arg[0] == "NUMBER" for arg in args):
        return PARAM
    if node.op not in _GROUPS:
        return (node.op.name, *args)
    kind, signs = _GROUPS[node.op]
    members = []
    for arg, sign in zip(args, signs, strict=True):
        inside = arg[1:] if arg[0] == kind else [(1, arg)]
        members += [(sign * own, member) for own, member in inside]
    if any(member == PARAM for _, member in members):
        members = [m for m in members if m[1] != PARAM and m[1][0] != "NUMBER"] + [(1, PARAM)]
    if len(members) == 1 and members[0][0] == 1:
        return members[0][1]
    return (kind, *sorted(members, key=repr))
