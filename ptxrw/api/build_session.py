"""What lives as long as a build's command: the warm workers, and the journal of what became of each module."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

from ptxrw.api import build_log, build_settings, shims
from ptxrw.api.bypasses import BypassSampler
from ptxrw.api.exec import Build
from ptxrw.cache import code_key
from ptxrw.wording import counted

_SECONDS_TO_STOP = 2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0
_PAUSE_PER_WORK = 500  # watching takes this small a share of a core, but a young command is watched more closely


@dataclass(frozen=True)
class BuildSummary:
    """What became of the modules of a build. One that a compiler took from its own cache is not counted."""

    checked: int
    fixed: int
    partly_checked: int  # those of `checked` for which a check could not finish
    refused: int  # those of `checked` that a strict build stopped at
    failed: int  # those that ptxrw could not check
    bypassed: dict[str, int]  # those that it never saw, by the route that they took
    errors: tuple[str, ...]  # why the build is not good enough for `strict`

    @property
    def strict_status(self) -> int:
        """The exit status of a strict build whose command has succeeded."""
        return 1 if self.refused else 2 if self.failed or self.bypassed else 0

    def __str__(self) -> str:
        in_part = f" ({self.partly_checked} in part)" if self.partly_checked else ""
        parts = [f"{counted(self.checked, 'module')} checked{in_part}", f"{self.fixed} fixed"]
        parts += [f"{count} {what}" for count, what in ((self.refused, "refused"), (self.failed, "unchecked")) if count]
        if self.bypassed:
            parts.append(f"{sum(self.bypassed.values())} bypassed ({', '.join(sorted(self.bypassed))})")
        return ", ".join(parts)


class BuildSession:
    """Serves and watches a build. Run `build.command` with `session.environment`, inside the `with` block."""

    def __init__(self, build: Build) -> None:
        self.environment = dict(build.environment)
        self.is_strict = self.environment.get(build_settings.STRICT) == "1"
        self.pause = _SHORTEST_PAUSE  # how long to wait before the next `poll`
        self._outcomes: Counter[str] = Counter()
        self._routes: Counter[str] = Counter()
        self._partly_checked = 0
        self._errors: list[str] = []
        self._warnings: list[str] = []
        self._accounted_for: set[str] = set()  # the processes whose use of NVRTC is counted already
        self._sampler = BypassSampler()
        self._unread = b""
        self._start = time.monotonic()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            folder = Path(mkdtemp(prefix="ptxrw-")).absolute()  # only its owner can enter it, and so reach the socket
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            self.environment[build_settings.SESSION] = str(folder)
            (folder / build_settings.CODE_KEY).write_bytes(os.fsencode(f"{code_key()} {build_settings.installation()}"))
            (folder / build_settings.JOURNAL).touch()
            self._journal = cleanup.enter_context((folder / build_settings.JOURNAL).open("rb", buffering=0))
            with suppress(OSError):  # without a server, each call of the wrapper does its own work
                cleanup.callback(_stop_server, _start_server(folder))
            cleanup.callback(self._read_journal)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def poll(self, process: int | None = None) -> list[str]:
        """Returns the new warnings. Given the command's process, it also looks for compilers that bypass ptxrw."""
        start = time.process_time()
        bypasses = [] if process is None else self._sampler.sample(process)
        self._read_journal()
        for bypass in bypasses:
            self._take({"outcome": "detected", **bypass})
        affordable = (time.process_time() - start) * _PAUSE_PER_WORK
        self.pause = max(_SHORTEST_PAUSE, min(affordable, (time.monotonic() - self._start) / 4, _LONGEST_PAUSE))
        warnings, self._warnings = self._warnings, []
        return warnings

    @property
    def summary(self) -> BuildSummary:
        self._read_journal()
        fixed, refused = self._outcomes["fixed"], self._outcomes["refused"]
        return BuildSummary(
            checked=self._outcomes["unchanged"] + fixed + refused,
            fixed=fixed,
            partly_checked=self._partly_checked,
            refused=refused,
            failed=self._outcomes["failed"],
            bypassed=dict(self._routes),
            errors=tuple(dict.fromkeys(self._errors)),
        )

    def _read_journal(self) -> None:
        if self._journal.closed:
            return
        *lines, self._unread = (self._unread + self._journal.readall()).split(b"\n")
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:  # the disk was full
                event = {"outcome": "failed", "error": "the record of a module was lost"}
            self._take(event)

    def _take(self, event: dict[str, str]) -> None:
        if process := event.get("process"):
            is_counted = event["outcome"] == "detected" and process in self._accounted_for
            self._accounted_for.add(process)
            if is_counted or not event["outcome"]:
                return
            event = self._bypass(event["name"], event["route"])
        self._outcomes[event["outcome"]] += 1
        self._partly_checked += event.get("coverage") == "part"
        if event["outcome"] == "bypassed":
            self._routes[event["route"]] += 1
        self._errors += filter(None, [event.get("error")])
        self._warnings += event.get("warnings", "").splitlines()
        build_log.write_journal(**event | {"warnings": ""})  # to the session above, if builds are nested

    def _bypass(self, name: str, route: str) -> dict[str, str]:
        """Logs a module that a compiler has assembled by itself, and returns the event for it."""
        with suppress(OSError):
            record = build_log.unchecked_record("bypassed", route)
            build_log.write_log(self.environment.get(build_settings.LOG), name, "", record)
        return {
            "outcome": "bypassed",
            "route": route,
            "error": f"code has bypassed ptxrw ({route}), and the build is strict",
            "warnings": "" if route in self._routes else f"{name} bypasses ptxrw ({route}), and is not checked",
        }


def _start_server(folder: Path) -> subprocess.Popen[bytes]:
    with socket.socket(socket.AF_UNIX) as listener:
        build_settings.at_socket(str(folder), listener.bind)
        listener.listen(socket.SOMAXCONN)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "ptxrw.wrapper.server", folder, str(listener.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(shims.python_path()), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=None if os.environ.get("PTXRW_DEBUG") else subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # it must outlive a signal for the whole group, to clean up
        )


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    try:
        server.communicate(timeout=_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
