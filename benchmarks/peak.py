"""`peak.py FILE ARGUMENT…` runs pipelines, and writes its peak resident bytes to FILE.

getrusage would also count the programs that it starts, and the process that it was forked from.
"""

import sys
from pathlib import Path

from pipelines.tasks.program import main

if __name__ == "__main__":
    target = Path(sys.argv.pop(1))
    try:
        main()
    finally:
        kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        target.write_text(str(int(kibibytes) * 1024))
