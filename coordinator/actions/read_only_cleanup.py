"""Removes a read-only agent's checkouts when the command that made them is killed.

Started as `python -I -m coordinator.actions.read_only_cleanup KEY ROOT COMMON_DIR FOLDER`. Only that command
holds the other end of its standard input, so that closes exactly when the command is gone.
"""

import os
import sys


def main() -> None:
    sys.stdin.buffer.read()
    # Imported late, since it is nearly always ended before this.
    from pathlib import Path

    from coordinator.batch.layout import scratch_folder
    from kernel.locks import file_lock
    from lanes.git.location import Location
    from lanes.git.repository import Repository
    from lanes.processes.marks import batch_mark, end_marked
    from lanes.processes.ports import open_port_ranges
    from lanes.workspaces.workspace import clear_scratch

    key, (root, common_dir, folder) = sys.argv[1], map(Path, sys.argv[2:])
    with file_lock(folder / "lock"):  # Another command may have taken the folder already.
        end_marked(batch_mark(key))
        with open_port_ranges(key):  # Opening them deletes the temporary files of the same key.
            clear_scratch(Repository(Location(root, common_dir), os.environ), scratch_folder(folder))


if __name__ == "__main__":
    main()
