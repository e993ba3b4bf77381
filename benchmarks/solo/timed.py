"""Run a command, and end stderr with its seconds and peak megabytes.

This is a small process of its own because on Linux a child's peak starts from the size of its parent.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    status = subprocess.call(sys.argv[1:])
    took_s = time.perf_counter() - began
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    print(took_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit_bytes / 1e6, file=sys.stderr)
    sys.exit(status)
