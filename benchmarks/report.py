"""Time `hatedebias report` on 2,016 runs with invented scores, on as many held-out rows as the benchmark has.

python -m benchmarks.report
"""

import resource
import subprocess
import sys
import tempfile
import time

from tests.invented_runs import invent, invented_rows


def main() -> None:
    rows = invented_rows(12_682, ("age", "gender", "country", "ethnicity"))
    with tempfile.TemporaryDirectory() as store:
        for i in range(28):
            invent(store, f"method{i}", rows=rows, seeds=range(3), forgets=i / 28)
        started = time.perf_counter()
        command = [sys.executable, "-c", "from hatedebias.cli import main; raise SystemExit(main())"]
        subprocess.run([*command, "report", "--store", store], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    print(f"28 methods, 24 orders, 3 seeds: {seconds:.0f} s, {peak:.0f} MiB at the peak")


if __name__ == "__main__":
    main()
