"""The prover's soundness at magnitudes from 1e-30 to 1e30, on wide and disconnected regions.

python -m benchmarks.scaled_claims --pairs 50000 --first-seed 0
"""

import argparse
import time

from tests.random_scaled_claims import ScaledTally, judge_scaled_claim

_REPORT_INTERVAL = 500  # seeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=50_000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    counts, seed = ScaledTally(), options.first_seed
    while counts.counts["pairs"] < options.pairs:
        fault_count = len(counts.faults)
        judge_scaled_claim(seed, counts)
        for fault in counts.faults[fault_count:]:
            print(
                "FAULT", *(str(part).replace("\n", "; ") for part in fault), sep=" | ", flush=True
            )
        seed += 1
        if seed % _REPORT_INTERVAL == 0 or counts.counts["pairs"] == options.pairs:
            print(
                f"{len(counts.faults)} faults in {counts.counts['pairs']} pairs, next seed {seed},",
                f"{time.process_time():.0f} s of CPU:",
                dict(sorted(counts.counts.items())),
                flush=True,
            )
    return bool(counts.faults)


if __name__ == "__main__":
    raise SystemExit(main())
