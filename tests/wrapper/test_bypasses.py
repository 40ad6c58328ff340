import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ptxrw.api.bypasses import BypassSampler


@pytest.fixture
def start_ptxas(tmp_path):
    """Starts a program of that name, which runs until its input ends."""
    program = shutil.copy("/bin/sh", tmp_path / "ptxas")

    def start(environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([program, "-c", "echo; read line"], env=environment, **pipes)
        process.stdout.readline()
        return process

    return start


@pytest.mark.parametrize(("environment", "routes"), [({}, ["ptxas"]), ({"PTXRW_CALLED": "ptxas"}, [])])
def test_an_assembler_that_no_wrapper_started_is_a_bypass(start_ptxas, environment, routes):
    with start_ptxas(environment) as process:
        assert [found["route"] for found in BypassSampler().sample(process.pid)] == routes


def test_a_checked_assembler_that_ends_while_it_is_sampled_is_no_bypass(start_ptxas, monkeypatch):
    read_bytes = Path.read_bytes
    with start_ptxas({"PTXRW_CALLED": "ptxas"}) as process:

        def end_first(path):
            if path != Path(f"/proc/{process.pid}/environ"):
                return read_bytes(path)
            process.stdin.close()
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            return b""  # what the kernel gives for a file that was opened in time

        monkeypatch.setattr(Path, "read_bytes", end_first)
        assert BypassSampler().sample(process.pid) == []
