"""The soundness of verdicts on random systems of differential equations.

python -m benchmarks.system_claims --systems 10000 --first-seed 0
"""

import argparse
import time

from tests.random_systems import SystemTally, judge_system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--thorough", action="store_true", help="Use the prover's full budget.")
    options = parser.parse_args()
    tally = SystemTally()
    for seed in range(options.first_seed, options.first_seed + options.systems):
        fault_count = len(tally.faults)
        judge_system(seed, tally, options.thorough)
        for fault in tally.faults[fault_count:]:
            print("FAULT", *fault, sep=" | ", flush=True)
    for (kind, status), count in sorted(tally.counts.items()):
        print(f"{kind:<20}{status:<10}{count:>6}")
    print(f"{len(tally.faults)} faults in {options.systems} systems, {time.process_time():.0f} s")
    return bool(tally.faults)


if __name__ == "__main__":
    raise SystemExit(main())
