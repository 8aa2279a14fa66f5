"""Limits BLAS to one thread, since more only add overhead on small matrices."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController


@cache
def _get_controller() -> Any:
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[Any]:
    return _get_controller().limit(limits=1, user_api="blas")
