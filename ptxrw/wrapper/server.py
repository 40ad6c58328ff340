"""The warm workers of a session: `python -m ptxrw.wrapper.server FOLDER LISTENER`.

The server loads the engines at the first request, and forks a worker whenever all are busy. A worker serves one request
after another, so the parser's caches stay warm. The server never runs a user's module, so a crash costs one worker.

Standard input is a pipe from the session. When it closes, however the session ended, the server stops the workers and
removes the session's folder.
"""

import gc
import marshal
import os
import resource
import selectors
import shutil
import signal
import socket
import sys
from contextlib import suppress

from ptxrw.api.workers import collect_garbage_seldom
from ptxrw.wrapper.client import ACCEPTED, receive_all

_MOST_KB_TO_KEEP = 512 * 1024  # a worker that has grown beyond this ends after its job
_SECONDS_TO_LOAD = 60
_IDLE = b"."


class Server:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._workers: dict[socket.socket, int] = {}  # the channel to each, and its process
        self._idle: list[socket.socket] = []
        self._is_loaded = False
        self._selector = selectors.PollSelector()
        for source in (sys.stdin, listener):
            self._selector.register(source, selectors.EVENT_READ)

    def serve(self) -> None:
        try:
            while sys.stdin not in (ready := [key.fileobj for key, _ in self._selector.select()]):
                for channel in [channel for channel in self._workers if channel in ready]:
                    self._read_state(channel)
                if self._listener in ready:
                    with self._listener.accept()[0] as connection:
                        self._hand_over(connection)
        finally:
            for channel in list(self._workers):
                self._stop(channel)

    def _read_state(self, channel: socket.socket) -> None:
        with suppress(OSError):
            if channel.recv(1) == _IDLE:
                self._idle.append(channel)
                return
        self._stop(channel)

    def _hand_over(self, connection: socket.socket) -> None:
        channel = self._idle.pop() if self._idle else self._fork(connection)
        with suppress(OSError):  # the worker has just died, and its client will do the job itself
            socket.send_fds(channel, [_IDLE], [connection.fileno()])

    def _fork(self, connection: socket.socket) -> socket.socket:
        self._load()
        ours, theirs = socket.socketpair()
        if (process := os.fork()) == 0:
            try:
                for inherited in (ours, connection, self._listener, *self._workers):
                    inherited.close()
                _work(theirs)
            finally:
                os._exit(0)
        theirs.close()
        self._workers[ours] = process
        self._selector.register(ours, selectors.EVENT_READ)
        return ours

    def _load(self) -> None:
        if self._is_loaded:
            return
        signal.alarm(_SECONDS_TO_LOAD)
        from ptxrw.wrapper import jobs

        jobs.limit_memory()
        jobs.warm_up()
        signal.alarm(0)
        gc.freeze()
        self._is_loaded = True

    def _stop(self, channel: socket.socket) -> None:
        process = self._workers.pop(channel)
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
        with suppress(ValueError):
            self._idle.remove(channel)
        self._selector.unregister(channel)
        channel.close()


def _work(channel: socket.socket) -> None:
    from ptxrw.wrapper import ahead, jobs

    while descriptors := socket.recv_fds(channel, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            connection.sendall(ACCEPTED)
            job, arguments, seconds = marshal.loads(receive_all(connection))
            signal.setitimer(signal.ITIMER_REAL, seconds)  # with no handler, the alarm ends the process wherever it is
            answer = ahead.check_ahead(*arguments) if job == "check_ahead" else jobs.attempt(job, arguments)
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.sendall(marshal.dumps(answer))
            if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _MOST_KB_TO_KEEP:
                return
            channel.sendall(_IDLE)  # before the client can go on, so that its next call finds this worker free


def main() -> None:
    folder, listener = sys.argv[1:]
    collect_garbage_seldom()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with socket.socket(fileno=int(listener)) as listening:
        Server(listening).serve()
    # Not reached after a failure: the session then goes on without workers, and still needs its journal.
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
