"""Outward-rounded interval arithmetic for every operator in the table."""

from srlang.interval.expressions import enclose_expr
from srlang.interval.extension import apply_interval, enclose

__all__ = ["apply_interval", "enclose", "enclose_expr"]
