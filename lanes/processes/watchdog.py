"""Ends a run's processes when its coordinator is killed, so that no agent goes on spending.

Started as `python -I -m lanes.processes.watchdog NAME VALUE`. Only the coordinator holds the other end
of its standard input, so that closes exactly when the coordinator is gone.
"""

import sys


def main() -> None:
    sys.stdin.buffer.read()
    from lanes.processes.marks import Mark, end_marked  # Most watchdogs are dismissed before they need it.

    end_marked(Mark(*sys.argv[1:]))


if __name__ == "__main__":
    main()
