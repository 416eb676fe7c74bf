"""Every benchmark, each in a process of its own. Run one alone as `python -m benchmarks.NAME`."""

import subprocess
import sys

from benchmarks.timing import DATA

NEED_DATA = ["search", "airline", "injection", "teams"]

for name in [
    "peers",
    "store",
    "wide",
    "commands",
    "adapters",
    "proxy",
    "replay",
    "results",
    "fleet",
    "approvals",
    "api",
    "hook",
    "diff",
    *NEED_DATA,
]:
    print(f"\n## {name}", flush=True)
    if name in NEED_DATA and not DATA.is_dir():
        print(f"Not run: the outside data is not in {DATA}; set OUTSIDE_DATA.")
    else:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
