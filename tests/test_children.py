import os
import signal
import subprocess

import pytest

from ptxrw.children import run_child


def test_a_signal_while_a_program_starts_does_not_leave_it_running(monkeypatch):
    started = []

    class Interrupted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self.pid)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_child(["sleep", "60"])
    with pytest.raises(ProcessLookupError):
        os.kill(started[0], 0)


def test_the_output_of_a_slow_program_is_whole():
    assert run_child(["sh", "-c", "echo a; sleep 0.7; echo b"]).stdout == "a\nb\n"
