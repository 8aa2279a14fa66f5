"""Loading of a system's constraints: each statement goes to its equations, or to the system."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lark import Token

from srlang.errors import SrlangError
from srlang.expr.printing import quote_name
from srlang.language.constraints import ConstraintReader
from srlang.language.contradictions import check_consistency
from srlang.language.declarations import DECLARATIONS, read_vocabulary
from srlang.language.equation_constraints import derive_equation_constraints, format_model_name
from srlang.language.limits import MAX_EQUATIONS
from srlang.language.names import ColumnIndex
from srlang.language.sources import Source, SourceLoader
from srlang.language.statements import Claim, Constraint, ConstraintSet, SourceText
from srlang.language.syntax import Node, Statement
from srlang.language.system_claims import EquationClaim, SystemConstraints, SystemVariables
from srlang.language.system_reader import SystemClaimReader
from srlang.language.system_syntax import (
    find_system_keyword,
    list_names,
    list_primed_tokens,
    remove_equation_clauses,
    split_entries,
    split_primed_name,
)
from srlang.language.system_units import SystemUnits
from srlang.language.vocabulary import FunctionDefinition, Vocabulary

_PARAMETER_LISTS = ("domain", "shared", "random")  # statements whose entries may name parameters


def load_system_constraints(
    source: Source,
    states: Iterable[str],
    inputs: Iterable[str] = (),
    time: str | None = None,
    order: int = 1,
    functions: Iterable[FunctionDefinition] = (),
    parameters: Iterable[str] = (),
) -> SystemConstraints:
    """Load the constraints of a system from text, a path, a loaded set, None, or a list of those.

    `time` names the time in `units`; it is a variable only if it is in `inputs`. `functions` are
    those that the rules define, and `parameters` those of the formulas that are to be fitted. A
    form for a name that is not in `states` adds a hidden state to `variables.states`.
    """
    if order not in (1, 2):
        raise SrlangError(f"order must be 1 or 2, not {order!r}.")
    loader = SourceLoader("constraints")
    loader.add(source)
    statements = [entry for entry in loader.entries if isinstance(entry, Statement)]
    variables = SystemVariables(tuple(states), tuple(inputs), time, order)
    hidden_states = _find_hidden_states(statements, variables)
    variables = replace(variables, states=(*variables.states, *hidden_states))
    if not 0 < len(variables.states) <= MAX_EQUATIONS:
        raise SrlangError(
            f"A system has from 1 to {MAX_EQUATIONS} equations, not {len(variables.states)}."
        )
    system = _SystemBuilder(statements, variables, list(functions), list(parameters)).build()
    system = replace(system, passages=tuple(loader.passages), hidden_states=hidden_states)
    for state in variables.states:
        derive_equation_constraints(system, state)  # raises if its conditions contradict a shape
    return system


def _find_hidden_states(statements: list[Statement], variables: SystemVariables) -> tuple[str, ...]:
    """Return the unknown names that have a form, and that another form or a `let` uses."""
    known, hidden = ColumnIndex([*variables.names, variables.time]), []
    bodies = [each for each in statements if each.tree.data in ("form", "let")]
    names = [{*list_names(each, each.tokens)} for each in bodies]
    for statement in bodies:
        if statement.tree.data == "form" and len(statement.tree.children) == 2:
            name, _ = split_primed_name(statement.document, statement.tree.children[0])
            others = (x for each, x in zip(bodies, names, strict=True) if each is not statement)
            if known.find(name) is None and any(name in used for used in others):
                hidden.append(name)
    return tuple(dict.fromkeys(hidden))


class _SystemBuilder:
    def __init__(
        self,
        statements: list[Statement],
        variables: SystemVariables,
        functions: list[FunctionDefinition],
        parameters: list[str],
    ) -> None:
        self._variables, self._functions = variables, functions
        self._columns, self._states = ColumnIndex(variables.names), ColumnIndex(variables.states)
        # Each statement in the ordinary readers' terms, and the states to whose equations it goes
        self._routes = [(self._normalise(x), self._select_states(x)) for x in statements]
        self._form_parameters = {
            state: self._read_vocabulary(state, None).parameters for state in variables.states
        }
        names = (name for each in self._form_parameters.values() for name in each)
        self._parameters = list(dict.fromkeys([*names, *parameters]))

    def _resolve_state(self, statement: Statement, token: Node) -> str:
        """Return the state whose equation the PRIMED_NAME `token` names."""
        name, order = split_primed_name(statement.document, token)
        by_velocity = {velocity: state for state, velocity in self._variables.velocities.items()}
        state = self._states.find(by_velocity.get(name, name))
        if state is None:
            cause = f"'{name}' is not a state, so it has no equation. {self._states.suggest(name)}"
        elif order + (name in by_velocity) > self._variables.order:
            cause = f"The system is of order {self._variables.order}, so {token} has no equation."
            cause += " For second derivatives, pass order=2." * (self._variables.order == 1)
        else:
            return state
        raise statement.document.make_error(token, cause)

    def _normalise(self, statement: Statement) -> Statement:
        """Return `statement` without equation clauses, and with each x' as the name `x'`."""
        tree, primed = remove_equation_clauses(statement.tree), list_primed_tokens(statement)
        orders = {split_primed_name(statement.document, token)[1] for token in primed}
        for subtree in tree.iter_subtrees():
            for index, token in enumerate(subtree.children):
                if getattr(token, "type", "") == "PRIMED_NAME":
                    name = self._rename_token(statement, token, orders)
                    subtree.children[index] = Token.new_borrow_pos("QUOTED_NAME", name, token)
        return replace(statement, tree=tree)

    def _rename_token(self, statement: Statement, token: Node, orders: set[int]) -> str:
        """Return the quoted name of an equation. `orders` are those of the statement's primes."""
        state = self._resolve_state(statement, token)
        is_velocity = split_primed_name(statement.document, token) == (state, 1)
        is_declaration = statement.tree.data in (*DECLARATIONS, "domain", "uses", "forbid")
        if self._variables.order == 2 and is_velocity and (is_declaration or 2 in orders):
            cause = f"Here, write the first derivative as {self._variables.velocities[state]}."
        elif is_declaration:
            cause = f"{token} cannot stand here. Write this in the states and inputs."
        else:
            return quote_name(self._variables.format_equation_name(state))
        raise statement.document.make_error(token, cause)

    def _select_states(self, statement: Statement) -> tuple[str, ...]:
        """Return the states to whose equations `statement` applies; none for a system claim."""
        tokens, kind = list_primed_tokens(statement), statement.tree.data
        named = tuple(dict.fromkeys(self._resolve_state(statement, token) for token in tokens))
        selectors = [token for token in statement.tokens if token.type == "_FOR"]
        if keyword := find_system_keyword(statement):
            if selectors:
                cause = f"'{keyword}' is about the whole system. Leave out 'for'."
                raise statement.document.make_error(selectors[0], cause)
            return ()
        if kind == "units" or not (named or kind in ("constraint", "form", "uses")):
            return self._variables.states
        if len(candidates := named or self._variables.states) == 1:
            return candidates
        kinds = [getattr(child, "data", "") for child in statement.tree.children]
        if named and "comparison" in kinds and not selectors:
            return ()
        example = quote_name(candidates[0]) + "'" * self._variables.order
        if named:
            cause = "This statement applies to one equation. Write one line for each."
        elif kind == "form":
            cause = f"Name the equation of this form, as in: form {example} = ..."
        else:
            cause = f"Name the equation that this applies to, as in: {statement.text} for {example}"
        raise statement.document.make_error(tokens[-1] if named else statement.start, cause)

    def _read_vocabulary(self, state: str | None, parameters: list[str] | None) -> Vocabulary:
        """Read the declarations with the form of `state`; without `parameters`, no list of them."""
        statements = [
            statement
            for statement, states in self._routes
            if (statement.tree.data != "form" or state in states)
            and (parameters is not None or statement.tree.data not in _PARAMETER_LISTS)
        ]
        return read_vocabulary(statements, self._columns, None, self._functions, parameters or ())

    def build(self) -> SystemConstraints:
        variables, parameters = self._variables, self._parameters
        whole = SystemClaimReader(variables, self._read_vocabulary(None, parameters), parameters)
        readers = {
            state: ConstraintReader(
                self._columns,
                variables.format_equation_name(state),
                self._read_vocabulary(state, parameters),
                parameters,
            )
            for state in variables.states
        }
        unit_lines = [each for each, _ in self._routes if each.tree.data == "units"]
        units = SystemUnits(unit_lines, variables, whole.vocabulary) if unit_lines else None
        for statement, states in self._routes:
            kind = statement.tree.data
            if kind in DECLARATIONS or (kind == "units" and statement is not unit_lines[0]):
                continue
            if kind == "domain" or not states:
                whole.read(statement)
            for state in states:
                if units is not None and kind == "units":
                    readers[state].stated.append(units.build_claim(state))
                else:
                    readers[state].read(statement)
            if states and kind != "domain":
                whole.stated.append(_refer_to_last_claims({x: readers[x].stated for x in states}))
        stated = whole.finish()
        return SystemConstraints(
            domain=whole.domain,
            stated=stated,
            vocabulary=whole.vocabulary,
            variables=variables,
            equations={state: _finish_equation(reader) for state, reader in readers.items()},
            equation_passages={state: self._write_passages(state, units) for state in readers},
        )

    def _write_passages(self, state: str, units: SystemUnits | None) -> tuple[SourceText, ...]:
        """Return the statements about the equation of `state`, in the syntax of an ordinary fit."""
        model_name = format_model_name(self._variables, state)
        passages = [] if units is None else [units.write_passage(state, model_name)]
        foreign = {*self._parameters} - {*self._form_parameters[state]}
        for statement, states in self._routes:
            if state not in states or statement.tree.data == "units":
                continue
            if statement.tree.data in _PARAMETER_LISTS:
                text = _write_own_entries(statement, foreign)
            else:
                text = _write_ordinary_statement(statement, model_name)
            location = statement.location
            passages += [SourceText(location.file, text, location.line)] * bool(text)
        return tuple(passages)


def _refer_to_last_claims(stated: dict[str, list[Constraint | Claim]]) -> EquationClaim:
    claim = next(iter(stated.values()))[-1]
    indices = {state: len(claims) - 1 for state, claims in stated.items()}
    return EquationClaim(claim.text, claim.location, indices, weight=claim.weight)


def _finish_equation(reader: ConstraintReader) -> ConstraintSet:
    stated = reader.finish()
    constraints = tuple(each for each in stated if isinstance(each, Constraint))
    loaded = ConstraintSet(constraints, reader.domain, (), stated, reader.vocabulary)
    check_consistency(loaded)
    return loaded


def _write_own_entries(statement: Statement, foreign_parameters: set[str]) -> str:
    """Return `statement` without the entries that name `foreign_parameters`; empty if all do."""
    entries = [
        statement.document.text[tokens[0].start_pos : tokens[-1].end_pos]
        for tokens in split_entries(statement)
        if foreign_parameters.isdisjoint(list_names(statement, tokens))
    ]
    return f"{statement.tokens[0]} {', '.join(entries)}" if entries else ""


def _write_ordinary_statement(statement: Statement, model_name: str) -> str:
    """Return `statement` without its equation clauses, and with `model_name` for each x'."""
    tokens: Sequence[Node] = statement.tokens
    omitted = {i + k for i, token in enumerate(tokens) if token.type == "_FOR" for k in (0, 1)}
    if statement.tree.data == "form" and tokens[1].type == "PRIMED_NAME":
        omitted |= {1, 2}
    parts = [str(tokens[0]) if tokens[0].type != "PRIMED_NAME" else model_name]
    for index, token in enumerate(tokens[1:], 1):
        if index not in omitted:
            is_spaced = tokens[index - 1].end_pos < token.start_pos or index - 1 in omitted
            parts += [" " * is_spaced, model_name if token.type == "PRIMED_NAME" else token]
    return "".join(parts)
