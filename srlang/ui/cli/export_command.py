"""`srlang export`."""

from argparse import Namespace

from srlang.api import Search, load
from srlang.errors import SrlangError, suggest_name
from srlang.expr.code import LANGUAGES
from srlang.models.model import Model
from srlang.ui.cli.output import ExitStatus


def run(arguments: Namespace) -> ExitStatus:
    language, known = arguments.language.lower(), [*LANGUAGES, "latex"]
    if language not in known:
        raise SrlangError(f"Unknown language '{language}'. {suggest_name(language, known)}")
    if arguments.symbolic and language != "latex":
        raise SrlangError("--symbolic is for latex only. Leave it out.")
    model = _select_model(load(arguments.search), arguments.complexity)
    if arguments.view is not None or (model.views and model.params and language != "latex"):
        model = _select_view(model, arguments.view)
    if language != "latex":
        print(model.to_code(language, arguments.name).rstrip("\n"))
        return ExitStatus.OK
    print(model.latex(symbolic=arguments.symbolic))
    if model.params and (arguments.symbolic or model.views):
        table = model.parameter_table().to_string(float_format="{:.10g}".format)
        print("".join(f"% {line}\n" for line in table.splitlines()), end="")
    return ExitStatus.OK


def _select_model(search: Search, complexity: float | None) -> Model:
    best = search.best  # raises with the reason if there is none
    if complexity is None:
        return best
    if not (allowed := [model for model in search.models if model.complexity <= complexity]):
        minimum = search.models[0].complexity
        raise SrlangError(f"No model is as simple as that. The least --complexity is {minimum:g}.")
    return allowed[-1]


def _select_view(model: Model, name: str | None) -> Model:
    if name is None and model.population:
        return model.typical
    views = {str(label): view for label, view in model.views.items()}
    if not views:
        raise SrlangError("This search has no views. Leave out --view.")
    if name not in views:
        raise SrlangError(f"Choose a view with --view. {suggest_name(name or '', views)}")
    return views[name]
