"""What the benchmarks share: data, workloads, metrics, timing, results and the page."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The benchmarks start their servers with the tests' own code.
sys.path.append(str(ROOT))
