"""Conversion of user-supplied tables to validated arrays.

`files` parses bytes into a DataFrame, `tables` accepts the other input types, and `columns`
selects and validates the columns that make a `Data`.
"""

from srlang.data.dataset import Data, TargetKind
lazy from srlang.data.columns import read_data
lazy from srlang.data.files import parse_table, read_table
lazy from srlang.data.inputs import read_inputs, read_views

__all__ = [
    "Data",
    "TargetKind",
    "parse_table",
    "read_data",
    "read_inputs",
    "read_table",
    "read_views",
]
