"""Runs a command as a child that behaves as if it had taken this process's place."""

import os
import resource
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, Self

# Job control acts on the whole process group, so it needs no help.
_LEFT_ALONE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}


class Supervisor:
    """Passes each signal on to the command exactly once. Inside the `with` block, no signal ends this process.

    A signal for the whole process group, such as Ctrl-C, reaches the command by itself, and a second one would cut its
    cleanup short. The kernel does not say which kind a signal was. So a sentinel process stays in the group with all
    signals blocked: what is pending there too was sent to the group. The sentinel also kills the command if this
    process is killed.
    """

    def __enter__(self) -> Self:
        self._signals = signal.valid_signals() - _LEFT_ALONE
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no exit status is kept
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        self._sentinel: tuple[int, socket.socket] | None = None
        return self

    def __exit__(self, *_: object) -> None:
        if self._sentinel is not None:
            process, channel = self._sentinel
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)
            channel.close()
        while signal.sigtimedwait(self._signals, 0):
            pass  # the command has ended, and its status stands
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    @property
    def process(self) -> int:
        return self._command.pid

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,  # make's job server, for one, is a pair of inherited descriptors
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, self._mask),
        )
        _release_descriptors()
        self._sentinel = _start_sentinel(self.process)

    def wait(self, seconds: float) -> int | None:
        """Returns the command's exit status, negative for a signal, or None if it is still running."""
        arrival = signal.sigtimedwait(self._signals, seconds)
        is_for_command = arrival is not None and arrival.si_signo != signal.SIGCHLD and arrival.si_pid != os.getpid()
        if arrival is not None and is_for_command and not self._has_reached_command(arrival.si_signo):
            self._command.send_signal(arrival.si_signo)
        return self._command.poll()

    def _has_reached_command(self, number: int) -> bool:
        assert self._sentinel is not None
        channel = self._sentinel[1]
        try:
            channel.sendall(bytes([number]))
            return channel.recv(1) == b"\1" and os.getpgid(self.process) == os.getpgrp()
        except OSError:
            return False


def end_by_signal(number: int) -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file of ours would replace the command's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container is immune


def _release_descriptors() -> None:
    """Leaves the command the only holder of what it inherits but standard error, so that its closing one is seen."""
    with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
            with suppress(OSError):  # the listing's own descriptor is closed already
                if descriptor != 2 and os.get_inheritable(descriptor):
                    os.dup2(nothing.fileno(), descriptor)


def _start_sentinel(command: int) -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair()
    if (process := os.fork()) == 0:
        try:
            os.closerange(0, theirs.fileno())
            os.closerange(theirs.fileno() + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
            while question := theirs.recv(1):
                theirs.sendall(b"\1" if signal.sigtimedwait(question, 0) else b"\0")
            os.kill(command, signal.SIGKILL)
        finally:
            os._exit(0)
    theirs.close()
    return process, ours
