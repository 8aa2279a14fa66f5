"""The layout of all statements' checks in one `Probes`: a cheap test before any proof."""

from collections.abc import Mapping, Sequence

import numpy as np

from srlang.compiled import Array
from srlang.compiled.lanes import pad_count
from srlang.fitting.observations import allocate_block_id
from srlang.fitting.probes import CHECK, GROUP, Probes
from srlang.language.claim_kinds import ValueClaim
from srlang.language.statements import Constraint, Range
from srlang.proving.constraints.endpoints import round_inward
from srlang.proving.constraints.probe_sites import ProbeSite
from srlang.proving.constraints.stencils import LinearChecks, TargetScale

_WITNESS_FRACTION = 3 / 8  # of the anchors, which move to where the prover last found violations
_MAX_CELLS = 4_000_000  # points times variables; beyond this, each statement gets fewer anchors
_EQUATION_MULTIPLIER = 8  # a formula that misses an equation may be one repair from meeting it


class ProbeLayout:
    """Lays out each statement's checks, and moves some to the prover's witnesses."""

    def __init__(
        self,
        claims: Sequence[Constraint | ValueClaim],
        domain: Mapping[str, Range],
        data_ranges: Mapping[str, Range],
        target: TargetScale,
    ) -> None:
        variables, ranges = list(data_ranges), {**data_ranges, **domain}
        axes = {name: axis for axis, name in enumerate(variables)}
        defaults = np.array([round_inward(ranges[name]) for name in variables], float).reshape(
            -1, 2
        )
        data_box = np.array([*data_ranges.values()], float).reshape(-1, 2)
        self._sites = [
            ProbeSite(claim, variables, axes, (ranges, defaults), data_box) for claim in claims
        ]
        cells = sum(site.count * 2 ** len(site.claim.by[:2]) for site in self._sites) * len(axes)
        for site in self._sites if cells > _MAX_CELLS else ():
            site.count = max(site.count * _MAX_CELLS // cells, 1)
        self._target, self._first_checks = target, list[list[int]]()
        self.probes = Probes()
        self.probes.spread = target.spread
        self.probes.groups = np.array([_make_group(site) for site in self._sites], GROUP)
        random = np.random.default_rng(0)
        checks = [site.build_checks(*site.sample_anchors(random), target) for site in self._sites]
        self._allocate(checks, len(variables))
        for index, site_checks in enumerate(checks):
            self._write_checks(index, 0, site_checks)

    def _allocate(self, checks: list[list[LinearChecks]], variables: int) -> None:
        rows: list[tuple[int, int, int, float, float]] = []
        end = 0
        for index, site_checks in enumerate(checks):
            self._first_checks.append([])
            for each in site_checks:
                self._first_checks[index].append(len(rows))
                anchors, count = each.weights.shape
                stride = 1 << (count - 1).bit_length()  # aligned, so that no check spans two blocks
                start = -(-end // stride) * stride
                end = start + anchors * stride
                rows += [(index, first, count, 0.0, 0.0) for first in range(start, end, stride)]
        self.probes.checks, self.probes.stride = np.array(rows, CHECK), pad_count(end)
        self.probes.inputs = np.zeros(variables * self.probes.stride)
        self.probes.coefficients = np.zeros(end)

    def _write_checks(self, index: int, first_anchor: int, checks: list[LinearChecks]) -> None:
        probes = self.probes
        for first, each in zip(self._first_checks[index], checks, strict=False):
            rows = probes.checks[first + first_anchor :][: len(each.bounds)]
            if rows["count"][0] == each.weights.shape[1]:
                rows["bound"], rows["margin"] = each.bounds, each.margins
                offsets: Array = rows["first"][:, None] + np.arange(each.weights.shape[1])
                probes.inputs.reshape(-1, probes.stride)[:, offsets] = each.points.transpose(
                    2, 0, 1
                )
                probes.coefficients[offsets] = each.weights
        probes.block_id = allocate_block_id()

    def add_witness(self, index: int, witness: Mapping[str, float]) -> None:
        """Probe statement `index` at `witness` from now on, replacing its oldest witness."""
        site, group = self._sites[index], self.probes.groups[index]
        if self._first_checks[index] and site.count > 1:
            checks = site.build_checks(
                site.to_anchor(witness), np.full(1, site.narrow_step), self._target
            )
            if len(checks) == len(self._first_checks[index]):
                self._write_checks(
                    index, group.witnesses % max(int(site.count * _WITNESS_FRACTION), 1), checks
                )
                group.witnesses += 1


def _make_group(site: ProbeSite) -> tuple[int, float, int]:
    weight = site.claim.weight or 0
    return site.count * (_EQUATION_MULTIPLIER if site.is_equation and not weight else 1), weight, 0
