"""A search on a Dask cluster: an engine on each worker, run in rounds and merged into one.

`coordinator` dispatches the rounds and merges their results, `island` runs on a worker, and
`cluster` wraps Dask. A round carries all that an island needs, so a lost island can be recreated
at any time.
"""

from srlang.search.islands.coordinator import IslandCoordinator

__all__ = ["IslandCoordinator"]
