"""Cleans up a node after a run, however the run ended: its processes, checkouts and `copy` files.

Started as `python -I -m integration_guard.cluster.cleanup KEY FOLDER`, it waits for its standard input
to close. The supervisor's watchdog is not enough here, since Ray kills the children of a worker that exits.
If it has read `keep` by then, the folder is left for the next run.
"""

import os
import sys
from pathlib import Path


def main() -> None:
    if os.fork():
        return  # The fork goes on as an orphan, which Ray does not kill.
    is_kept = sys.stdin.buffer.read() == b"keep"
    from integration_guard.cluster.kept_folder import give_back
    from lanes.git.files import delete_tree
    from lanes.processes.marks import batch_mark, end_marked
    from lanes.processes.ports import open_port_ranges

    key, folder = sys.argv[1:]
    end_marked(batch_mark(key))
    with open_port_ranges(key):  # Opening them clears what was left.
        (give_back if is_kept else delete_tree)(Path(folder))


if __name__ == "__main__":
    main()
