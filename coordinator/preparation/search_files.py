"""A program that searches files for a regular expression, and is ended by a signal if that takes too long.

It reads a line of JSON, then what `git cat-file --batch` prints. It writes 1 or 0 for each file. Its limits
are seconds of CPU time, so a busy machine refuses no pattern.
"""

import json
import os
import re
import signal
import sys


def main() -> None:
    source = sys.stdin.buffer
    expression, for_a_file, for_all = json.loads(source.readline())
    pattern = re.compile(expression, re.MULTILINE)
    signal.setitimer(signal.ITIMER_PROF, for_all)
    while header := source.readline():
        data = source.read(int(header.split()[2]) + 1)[:-1]
        text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        signal.setitimer(signal.ITIMER_VIRTUAL, for_a_file)
        os.write(1, b"1" if b"\0" not in data and pattern.search(text) else b"0")


if __name__ == "__main__":
    main()
