"""Per-language syntax for numbers, operators and function definitions.

SymPy's printers supply the operator templates. A language overrides only those that SymPy lacks or
prints incorrectly, such as a cube root that is undefined below zero.
"""

# ruff: noqa: RUF012 (`Language` declares these as class variables)

import keyword
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

lazy import sympy
lazy from openpyxl.utils import get_column_letter

from srlang.errors import SrlangError
from srlang.expr.expression import Expr, Op
from srlang.expr.identifiers import IdentifierAllocator, to_ascii_identifier, to_python_identifier
from srlang.expr.operators import BY_NAME, OPERATORS
from srlang.expr.printing import Fragment, Precedence

_BARE_ARGUMENT = re.compile(r"(?:(?<=\()|(?<=, )|(?<=,))\{\d\}(?=[,)])")
_SINGLE_CALL = re.compile(r"[\w.]*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")


class GeneratedFunction(NamedTuple):
    name: str
    arguments: Mapping[str, str]  # each column's identifier, in order
    used: set[str]  # identifiers
    operators: set[Op]
    assignments: list[tuple[str, str]]  # assignments
    result: str

    @property
    def rename_comments(self) -> list[str]:
        """A comment per renamed column. `repr` prevents a name from terminating the comment."""
        pairs = self.arguments.items()
        return [f"{name} is the column {column!r}" for column, name in pairs if name != column]

    @property
    def used_arguments(self) -> list[str]:
        return [name for name in self.arguments.values() if name in self.used]


class Language(ABC):
    printer: ClassVar[tuple[str, dict[str, Any]]]  # SymPy's, and its settings
    templates: ClassVar[Mapping[Op, str]]  # over {0} and {1}
    reserved: ClassVar[str] = ""
    nonfinite_literals: ClassVar[Mapping[str, str]] = {}  # for 'inf' and 'nan'
    has_variables: ClassVar[bool] = True
    # Where overflow is an error: {0}, or else a huge number with the sign of {1}.
    overflow_guard: ClassVar[str] = ""

    @abstractmethod
    def format_function(self, function: GeneratedFunction) -> str: ...

    def make_allocator(self) -> IdentifierAllocator:
        words = [*self.reserved.split(), *self.nonfinite_literals.values(), *BY_NAME]
        return IdentifierAllocator(to_ascii_identifier, words, ignores_case=False)

    def name_columns(self, columns: Sequence[str], names: IdentifierAllocator) -> dict[str, str]:
        return names.allocate_columns(columns)

    def format_number(self, value: float) -> str:
        if math.isfinite(value):
            return repr(value)
        if not self.nonfinite_literals:
            raise SrlangError(
                f"This formula holds the number {value}, which {type(self).__name__} cannot write. "
                "Choose another model of the front."
            )
        return "-" * (value < 0) + self.nonfinite_literals[repr(abs(value))]

    def format_operation(self, node: Expr, args: list[Fragment]) -> Fragment:
        template = self.templates.get(node.op) or _get_sympy_template(type(self), node.op)
        # An operand needs no parentheses if it is an entire call argument.
        bare = _BARE_ARGUMENT.sub(lambda slot: slot[0].replace("}", ".text}"), template)
        bound = re.sub(r"\{(\d)\}", r"{bound[\1]}", bare)
        text = bound.format(*args, bound=[arg.parenthesize(Precedence.ATOM) for arg in args])
        if _SINGLE_CALL.fullmatch(template):
            return Fragment(text)
        return Fragment(text, Precedence.POWER if node.op == Op.POW else Precedence.PRODUCT)


@cache
def _get_sympy_template(language: type[Language], op: Op) -> str:
    path, settings = language.printer
    operands = sympy.symbols("first second", real=True)[: OPERATORS[op].arity]
    printer = resolve_name(f"sympy.printing.{path}")(settings)
    text = printer.doprint(OPERATORS[op].sympy(sympy, *operands))
    return text.replace("first", "{0}").replace("second", "{1}").replace("jax.numpy", "jnp")


def indent_lines(lines: list[str], indent: str = "    ") -> str:
    return "".join(f"{indent}{line}\n" for line in lines)


class C(Language):
    printer = "c:C99CodePrinter", {}
    templates = {
        Op.POW: "pow({0}, {1})",
        Op.CBRT: "cbrt({0})",
        Op.SIGN: "(double)(({0} > 0) - ({0} < 0))",
        Op.STEP: "({0} >= 0 ? 1.0 : 0.0)",
    }
    nonfinite_literals = {"inf": "INFINITY", "nan": "NAN"}
    # Includes C++ keywords, and the macros of math.h and of compilers.
    reserved = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
        compl concept const constexpr continue decltype default delete do double else enum explicit
        export extern false float for friend goto if inline int long mutable namespace new noexcept
        not not_eq nullptr operator or or_eq private protected public register requires restrict
        return short signed sizeof static static_assert struct switch template this thread_local
        throw true try typedef typeid typename typeof union unsigned using virtual void volatile
        while xor xor_eq main pow fabs fmin fmax linux unix i386 math_errhandling HUGE HUGE_VAL
        HUGE_VALF HUGE_VALL MAXFLOAT DOMAIN SING OVERFLOW UNDERFLOW TLOSS PLOSS MATH_ERRNO
        MATH_ERREXCEPT FP_NAN FP_INFINITE FP_ZERO FP_NORMAL FP_SUBNORMAL FP_ILOGB0 FP_ILOGBNAN M_E
        M_LOG2E M_LOG10E M_LN2 M_LN10 M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI M_SQRT2
        M_SQRT1_2"""

    def format_function(self, function: GeneratedFunction) -> str:
        names = function.arguments.values()
        body = [f"// {text}" for text in function.rename_comments]
        body += textwrap.wrap(" ".join(f"(void){n};" for n in names if n not in function.used), 88)
        body += [f"const double {name} = {text};" for name, text in function.assignments]
        body.append(f"return {function.result};")
        parameters = ", ".join(f"double {name}" for name in names) or "void"
        signature = f"double {function.name}({parameters})"
        return f"#include <math.h>\n\n{signature}\n{{\n{indent_lines(body)}}}\n"


class Fortran(Language):
    _MISSING = {name: name for name in ("asinh", "acosh", "atanh")}
    printer = (
        "fortran:FCodePrinter",
        {"standard": 2008, "source_format": "free", "user_functions": _MISSING},
    )
    templates = {
        Op.POW: "{0}**{1}",
        Op.CBRT: "sign(abs({0})**(1d0/3), {0})",
        Op.SIGN: "merge(0d0, sign(1d0, {0}), {0} == 0)",
        Op.STEP: "merge(1d0, 0d0, {0} >= 0)",
    }
    reserved = "merge end function do if real"
    _WIDTH = 96  # Fortran allows 132 characters per line

    def make_allocator(self) -> IdentifierAllocator:
        return IdentifierAllocator(
            to_ascii_identifier, [*self.reserved.split(), *BY_NAME], ignores_case=True
        )

    def format_number(self, value: float) -> str:
        mantissa, _, exponent = super().format_number(value).partition("e")
        return f"{mantissa}d{int(exponent or 0)}"

    def format_function(self, function: GeneratedFunction) -> str:
        name, arguments = function.name, ", ".join(function.arguments.values())
        body = ["implicit none", f"double precision :: {name}"]
        body += [f"double precision, intent(in) :: {arguments}"] if arguments else []
        body += [f"double precision :: {part}" for part, _ in function.assignments]
        body += [
            f"{part} = {text}" for part, text in [*function.assignments, (name, function.result)]
        ]
        comments = [
            f"! {line}" for text in function.rename_comments for line in textwrap.wrap(text, 60)
        ]
        return (
            indent_lines(
                [*comments, *self.wrap_statement(f"pure function {name}({arguments})")], ""
            )
            + indent_lines([line for statement in body for line in self.wrap_statement(statement)])
            + f"end function {name}\n"
        )

    def wrap_statement(self, statement: str) -> list[str]:
        """Split `statement` into continuation lines, which may break even within a token."""
        pieces = textwrap.wrap(
            statement, self._WIDTH, drop_whitespace=False, break_on_hyphens=False
        )
        return "&\n    &".join(pieces).splitlines()


class Julia(Language):
    printer = "julia:JuliaCodePrinter", {}
    templates = {
        Op.POW: "{0}^{1}",
        Op.CBRT: "cbrt({0})",
        Op.MIN: "min({0}, {1})",
        Op.MAX: "max({0}, {1})",
        Op.STEP: "float({0} >= 0)",
        Op.SIGMOID: "inv(1 + exp(-{0}))",
    }
    nonfinite_literals = {"inf": "Inf", "nan": "NaN"}
    reserved = """baremodule begin break catch ccall cglobal const continue do else elseif end
        export false finally for function global if import in isa let local macro module quote
        return struct true try using where while float inv"""

    def format_function(self, function: GeneratedFunction) -> str:
        body = [f"# {text}" for text in function.rename_comments]
        body += [f"{name} = float({name})" for name in function.used_arguments]
        body += [f"{name} = {text}" for name, text in function.assignments]
        return (
            "using SpecialFunctions: erf\n\n" * (Op.ERF in function.operators)
            + f"function {function.name}({', '.join(function.arguments.values())})\n"
            + indent_lines([*body, f"return {function.result}"])
            + "end\n"
        )


class Excel(Language):
    """Excel formulas, without SymPy. Powers are calls, since Excel parses -x^2 as (-x)^2."""

    _SAME_NAME = "abs sqrt exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sign erf"
    templates = {BY_NAME[name].op: f"{name.upper()}({{0}})" for name in _SAME_NAME.split()} | {
        Op.POW: "POWER({0},{1})",
        Op.MIN: "MIN({0},{1})",
        Op.MAX: "MAX({0},{1})",
        Op.LOG: "LN({0})",
        Op.LOGABS: "LN(ABS({0}))",
        Op.SQRTABS: "SQRT(ABS({0}))",
        Op.CBRT: "SIGN({0})*POWER(ABS({0}),1/3)",
        Op.STEP: "IF({0}>=0,1,0)",
        Op.SIGMOID: "1/(1+EXP(MIN(-{0},709)))",  # an overflow would be an error
    }
    has_variables = False
    overflow_guard = "IFERROR({0},SIGN({1})*1E+307)"
    _MAX_LENGTH, _MAX_COLUMNS, _MAX_DEPTH = 8192, 16_384, 64

    def name_columns(self, columns: Sequence[str], names: IdentifierAllocator) -> dict[str, str]:
        self._check_limit(len(columns) <= self._MAX_COLUMNS, f"{self._MAX_COLUMNS:,} columns")
        return {column: f"{get_column_letter(i)}2" for i, column in enumerate(columns, 1)}

    def format_number(self, value: float) -> str:
        return super().format_number(value).upper().removesuffix(".0")

    def format_operation(self, node: Expr, args: list[Fragment]) -> Fragment:
        self._check_length("".join(arg.text for arg in args))  # before a template doubles it
        return super().format_operation(node, args)

    def format_function(self, function: GeneratedFunction) -> str:
        formula, calls = "=" + function.result.replace(" ", ""), list[bool]()
        self._check_length(formula)
        for bracket in re.findall(r"[A-Z]?\(|\)", formula):
            calls = calls[:-1] if bracket == ")" else [*calls, bracket != "("]
            self._check_limit(sum(calls) <= self._MAX_DEPTH, f"{self._MAX_DEPTH} nested functions")
        return formula

    def _check_length(self, text: str) -> None:
        self._check_limit(len(text) <= self._MAX_LENGTH, f"{self._MAX_LENGTH:,} letters in a cell")

    def _check_limit(self, condition: bool, limit: str) -> None:
        if not condition:
            raise SrlangError(
                f"This formula is beyond Excel's limit of {limit}. Take a smaller one."
            )


class ArrayLibrary(Language):
    imports: ClassVar[str]
    to_array: ClassVar[str]  # of 64-bit numbers, over {0}
    full_like: ClassVar[str]  # an array shaped like {0}, full of {1}

    def make_allocator(self) -> IdentifierAllocator:
        words = [*keyword.kwlist, "__debug__", *self.reserved.split()]
        return IdentifierAllocator(to_python_identifier, words, ignores_case=False)

    def format_function(self, function: GeneratedFunction) -> str:
        names, result = list(function.arguments.values()), function.result
        if names and not function.used:
            result = self.full_like.format(names[0], result)
        body = [f"# {text}" for text in function.rename_comments]
        body += [f"{name} = {self.to_array.format(name)}" for name in function.used_arguments]
        body += self._wrap_body(
            [*(f"{n} = {text}" for n, text in function.assignments), f"return {result}"]
        )
        return f"{self.imports}\n\n\ndef {function.name}({', '.join(names)}):\n{indent_lines(body)}"

    def _wrap_body(self, statements: list[str]) -> list[str]:
        return statements


class Python(ArrayLibrary):
    templates = {op: operator.numpy for op, operator in OPERATORS.items()}
    imports, reserved = "import numpy as np", "np math float"
    to_array, full_like = "np.asarray({0}, dtype=np.float64)", "np.full(np.shape({0}), {1})"
    nonfinite_literals = {"inf": "np.inf", "nan": "np.nan"}

    def format_function(self, function: GeneratedFunction) -> str:
        return "import math\n\n" * (Op.ERF in function.operators) + super().format_function(
            function
        )

    def _wrap_body(self, statements: list[str]) -> list[str]:
        return ['with np.errstate(all="ignore"):', *(f"    {line}" for line in statements)]


class Jax(ArrayLibrary):
    printer = "numpy:JaxPrinter", {}
    templates = {
        Op.POW: "{0}**{1}",
        Op.CBRT: "jnp.cbrt({0})",
        Op.MIN: "jnp.minimum({0}, {1})",
        Op.MAX: "jnp.maximum({0}, {1})",
        Op.STEP: "jnp.heaviside({0}, 1.0)",
        Op.ERF: "jax.lax.erf({0})",
        Op.SIGMOID: "jax.nn.sigmoid({0})",
    }
    imports = (
        "import jax\nimport jax.numpy as jnp\n\n"
        'jax.config.update("jax_enable_x64", True)  # the numbers were fitted with 64 bits'
    )
    reserved = "jax jnp abs"
    to_array = "jnp.asarray({0}, dtype=jnp.float64)"
    full_like = f"jnp.full_like({to_array}, {{1}})"
    nonfinite_literals = {"inf": "jnp.inf", "nan": "jnp.nan"}


class Torch(ArrayLibrary):
    printer = "pytorch:TorchPrinter", {}
    templates = {
        Op.POW: "{0}**{1}",
        Op.CBRT: "torch.sign({0})*torch.abs({0})**(1/3)",
        Op.STEP: "({0} >= 0).double()",
        Op.SIGMOID: "torch.sigmoid({0})",
    }
    imports, reserved = "import torch", "torch"
    to_array = "torch.as_tensor({0}, dtype=torch.float64)"
    full_like = f"torch.full_like({to_array}, {{1}})"
    nonfinite_literals = {"inf": "torch.inf", "nan": "torch.nan"}

    def format_operation(self, node: Expr, args: list[Fragment]) -> Fragment:
        if node.op != Op.POW:  # torch functions reject a scalar mixed with a tensor
            args = [
                Fragment(self.to_array.format(arg.text)) if child.op == Op.NUMBER else arg
                for child, arg in zip(node.args, args, strict=True)
            ]
        return super().format_operation(node, args)


BY_LANGUAGE: Mapping[str, Language] = {
    kind.__name__.lower(): kind() for kind in (C, Fortran, Julia, Excel, Jax, Torch, Python)
}
