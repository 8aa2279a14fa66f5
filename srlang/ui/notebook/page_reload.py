"""Make a reloaded JupyterLab page show its widgets, however slowly the kernel answers.

An output polls for its widget's model for two seconds. After a timeout it tries again when the
restoration of all models ends, but it fails for good if that has already ended. Creating hundreds
of models blocks the page, so the restoration can both begin and end between the last two polls.
"""

from functools import cache
from typing import Any

import ipywidgets as widgets


class _RestorationDelay(widgets.Box):
    """Once open, it reports a child that does not exist, for which a restoration waits."""

    def get_state(self, key: Any = None, drop_defaults: bool = False) -> dict[str, Any]:
        state = super().get_state(key, drop_defaults)
        if self.comm is not None and key is None:
            state["children"] = ["IPY_MODEL_srlang-restoration-delay"]
        return state


@cache
def delay_restoration() -> widgets.Widget:
    """Create the kernel's one hidden widget that keeps a restoration open past the next poll."""
    return _RestorationDelay()
