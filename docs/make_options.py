"""Write docs/options.md from the options' table: python docs/make_options.py"""

import math
from pathlib import Path

from srlang.problem.options import SPECS, OptionSpec, OptionType
from srlang.ui.cli.arguments import to_flag

PAGE = Path(__file__).with_name("options.md")
INTRODUCTION = """\
<!-- Written by docs/make_options.py from srlang/problem/options.py. Edit those. -->
# Options

`srlang.fit`, `srlang.Search` and `srlang fit` take the same options. An unknown name, or a value
out of range, is refused before the search starts.

```python
import srlang

srlang.fit("pump.csv", target="head", max_size=15, operators="+ - * / exp", seconds=1)
```

```sh
srlang fit pump.csv --target head --max-size 15 --operators '+ - * / exp' --seconds 1
```

With both `evaluations` and `seconds`, a run ends at whichever comes first.

| option | flag | default | values | meaning |
| --- | --- | --- | --- | --- |
"""


def values(spec: OptionSpec) -> str:
    if spec.range is None:
        choices = (True, False) if spec.kind is OptionType.FLAG else spec.choices
        return " ".join(f"`{choice}`" for choice in choices)
    low, high = spec.range
    return f"{low:,} or more" if high == math.inf else f"{low:,} to {high:,}"


def row(spec: OptionSpec) -> str:
    flag = to_flag(f"no_{spec.name}" if spec.default is True else spec.name)
    default = f'"{spec.default}"' if isinstance(spec.default, str) else spec.default
    cells = [f"`{spec.name}`", f"`{flag}`" * (spec.kind is not OptionType.CLIENT), f"`{default}`"]
    return f"| {' | '.join([*cells, values(spec), spec.help])} |\n"


def page() -> str:
    return INTRODUCTION + "".join(map(row, SPECS.values()))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
