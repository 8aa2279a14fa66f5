"""Source code for a system's right-hand side, in the form that each language's solvers take."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from srlang.expr.code import CodeGenerator, resolve_language
from srlang.expr.code_languages import Fortran, Jax, Python, Torch, indent_lines
from srlang.expr.expression import Expr, Op


class _GeneratedSystem(NamedTuple):
    """Every field but `comments` and `uses_erf` is source text."""

    name: str
    time: str
    vector: str  # of the states
    output: str  # the vector of their derivatives
    states: list[str]
    inputs: list[str]  # without the time
    used: set[str]
    assignments: list[tuple[str, str]]
    rates: list[str]
    comments: list[str]
    uses_erf: bool


def to_system_code(
    rates: Mapping[str, Expr], time: str, inputs: Sequence[str], language: str, name: str = "f"
) -> str:
    """Return a function of the time, the state vector and the `inputs`, for `rates` by state.

    For Excel, each line is a cell formula over the columns of the time, the states and the inputs.
    """
    syntax, inputs = resolve_language(language, name), [each for each in inputs if each != time]
    generator = CodeGenerator(syntax, [time, *rates, *inputs], name)
    vector, output = map(generator.allocate_identifier, ["state", "rates"])
    functions = [generator.generate_function(rate) for rate in rates.values()]
    if not syntax.has_variables:
        return "\n".join(map(syntax.format_function, functions))
    last = functions[-1]
    system = _GeneratedSystem(
        last.name,
        last.arguments[time],
        vector,
        output,
        [last.arguments[state] for state in rates],
        [last.arguments[each] for each in inputs],
        {identifier for function in functions for identifier in function.used},
        last.assignments,
        [function.result for function in functions],
        last.rename_comments,
        any(Op.ERF in function.operators for function in functions),
    )
    return _FORMATTERS[language.lower()](system)


def _format_array_function(system: _GeneratedSystem, states: str, result: list[str]) -> str:
    """Return a Python function that unpacks the expression `states` and ends with `result`."""
    body = [f"# {text}" for text in system.comments]
    body.append(f"{', '.join(system.states)}{',' * (len(system.states) == 1)} = {states}")
    body += [
        f"{x} = {x}({system.time}) if hasattr({x}, '__call__') else {x}" for x in system.inputs
    ]
    body += [f"{name} = {text}" for name, text in system.assignments]
    arguments = ", ".join([system.time, system.vector, *system.inputs])
    return f"\n\n\ndef {system.name}({arguments}):\n{indent_lines([*body, *result])}"


def _format_python(system: _GeneratedSystem) -> str:
    result = ["return np.array([", *(f"    {rate}," for rate in system.rates), "])"]
    function = _format_array_function(system, Python.to_array.format(system.vector), result)
    return "import math\n\n" * system.uses_erf + Python.imports + function


def _format_jax(system: _GeneratedSystem) -> str:
    result = ["return jnp.array([", *(f"    {rate}," for rate in system.rates), "])"]
    return Jax.imports + _format_array_function(system, Jax.to_array.format(system.vector), result)


def _format_torch(system: _GeneratedSystem) -> str:
    arguments = [name for name in (system.time, *system.inputs) if name in system.used]
    conversions = [(name, Torch.to_array.format(name)) for name in arguments]
    system = system._replace(assignments=conversions + system.assignments)
    rates = (f"    {Torch.to_array.format(rate)}," for rate in system.rates)
    result = ["return torch.stack([", *rates, "])"]
    vector = Torch.to_array.format(system.vector)
    return Torch.imports + _format_array_function(system, vector, result)


def _format_c(system: _GeneratedSystem) -> str:
    scalars = [system.time, *system.inputs]
    body = [f"// {text}" for text in system.comments]
    body += [f"const double {x} = {system.vector}[{i}];" for i, x in enumerate(system.states)]
    unused = (name for name in (*scalars, *system.states) if name not in system.used)
    body += textwrap.wrap(" ".join(f"(void){name};" for name in unused), 88)
    body += [f"const double {name} = {text};" for name, text in system.assignments]
    body += [f"{system.output}[{i}] = {rate};" for i, rate in enumerate(system.rates)]
    time, *inputs = (f"double {name}" for name in scalars)
    arguments = [time, f"const double {system.vector}[]", f"double {system.output}[]", *inputs]
    signature = f"void {system.name}({', '.join(arguments)})"
    return f"#include <math.h>\n\n{signature}\n{{\n{indent_lines(body)}}}\n"


def _format_fortran(system: _GeneratedSystem) -> str:
    wrap, count = Fortran().wrap_statement, len(system.states)
    arguments = ", ".join([system.time, system.vector, system.output, *system.inputs])
    given = ", ".join([system.time, f"{system.vector}({count})", *system.inputs])
    assignments = [(x, f"{system.vector}({i})") for i, x in enumerate(system.states, 1)]
    assignments += system.assignments
    body = [
        "implicit none",
        f"double precision, intent(in) :: {given}",
        f"double precision, intent(out) :: {system.output}({count})",
        f"double precision :: {', '.join(name for name, _ in assignments)}",
        *(f"{name} = {text}" for name, text in assignments),
        *(f"{system.output}({i}) = {rate}" for i, rate in enumerate(system.rates, 1)),
    ]
    comments = [f"! {line}" for text in system.comments for line in textwrap.wrap(text, 60)]
    return (
        indent_lines([*comments, *wrap(f"pure subroutine {system.name}({arguments})")], "")
        + indent_lines([line for statement in body for line in wrap(statement)])
        + f"end subroutine {system.name}\n"
    )


def _format_julia(system: _GeneratedSystem) -> str:
    """The out-of-place form of DifferentialEquations.jl, with the inputs as its parameters."""
    inputs = f"({', '.join(system.inputs)},)" if system.inputs else "_"
    body = [f"# {text}" for text in system.comments]
    body += [f"{x} = float({system.vector}[{i}])" for i, x in enumerate(system.states, 1)]
    body += [f"{x} = {x} isa Core.Number ? {x} : {x}({system.time})" for x in system.inputs]
    body += [f"{name} = {text}" for name, text in system.assignments]
    body += ["return [", *(f"    {rate}," for rate in system.rates), "]"]
    return (
        "using SpecialFunctions: erf\n\n" * system.uses_erf
        + f"function {system.name}({system.vector}, {inputs}, {system.time})\n"
        + f"{indent_lines(body)}end\n"
    )


_FORMATTERS: Mapping[str, Callable[[_GeneratedSystem], str]] = {
    "python": _format_python,
    "jax": _format_jax,
    "torch": _format_torch,
    "c": _format_c,
    "fortran": _format_fortran,
    "julia": _format_julia,
}
