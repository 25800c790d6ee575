import os
import time

from lanes.git.special_files import SpecialFiles


def test_a_new_pipe_is_found_in_a_folder_that_was_read_before(tmp_path):
    for name in ("a/b", "left-out"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "link").symlink_to("a")
    os.mkfifo(tmp_path / "left-out/pipe")
    time.sleep(0.1)  # A folder that has only just changed would be read again anyway.
    finder, before = SpecialFiles(tmp_path), (folder := tmp_path / "a/b").stat()
    assert list(finder.find(["left-out/"])) == []
    os.mkfifo(folder / "pipe")
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(finder.find(["left-out/"])) == ["a/b/pipe"]
