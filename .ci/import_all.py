"""Run every import of the installed package, lazy ones included, and of the given notebooks."""

import ast
import sys
from importlib.resources import files
from pathlib import Path

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

sources = [path.read_text("utf-8") for path in Path(str(files("srlang"))).rglob("*.py")]
for path in sys.argv[1:]:
    cells = (cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code")
    sources += [TransformerManager().transform_cell(cell.source) for cell in cells]

for node in (node for source in sources for node in ast.walk(ast.parse(source))):
    if isinstance(node, ast.Import | ast.ImportFrom):
        exec(ast.unparse(node).removeprefix("lazy "), {})
