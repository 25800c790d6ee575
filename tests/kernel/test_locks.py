import os

import pytest

from kernel.locks import file_lock


def test_a_lock_that_is_held_cannot_be_taken(tmp_path):
    with file_lock(tmp_path), pytest.raises(BlockingIOError), file_lock(tmp_path, wait=False):
        pass


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_lock_is_free_after_its_block_although_a_process_was_forked_in_it(tmp_path):
    read_end, write_end = os.pipe()
    with file_lock(tmp_path):
        if not (child := os.fork()):
            os.read(read_end, 1)
            os._exit(0)
    try:
        with file_lock(tmp_path, wait=False):
            assert os.waitpid(child, os.WNOHANG) == (0, 0)
    finally:
        os.write(write_end, b"x")
        os.waitpid(child, 0)
        os.close(read_end)
        os.close(write_end)
