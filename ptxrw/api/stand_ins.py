"""The scripts and shadow toolkits that put the wrapper in the place of ptxas.

Build folders remember their paths, so they are kept for good, each under a name that follows from its content.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from ptxrw.cache import key_of
from ptxrw.errors import UnavailableError

_SECONDS_FOR_NVCC = 30
_PROFILE = "nvcc.profile"
_NVCC_SETTING = re.compile(r"^#\$ (\w+)=(.*)", re.MULTILINE)

# A build must outlive ptxrw: where the Python or the package is gone, the script runs what it stands in for.
_SCRIPT = """\
#!/bin/sh
# Written by `ptxrw exec`, to start ptxrw-ptxas.
{shortcut}
[ -x {python} ] || exec {fallback} "$@"
PYTHONHOME={python_home} PYTHONPATH={python_path} exec {python} -P -c {program} "$@"
"""
_PROGRAM = """\
import os, sys
try:
    from {module} import main
except Exception as error:
    print("ptxrw: warning: nothing is checked:", error, file=sys.stderr, flush=True)
    command = {fallback!a} + sys.argv[1:]
    os.execvp(command[0], command)
sys.argv[1:1] = {arguments!a}
sys.exit(main({parameters}))
"""


def home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "ptxrw").absolute()


def is_stand_in(path: str | Path) -> bool:
    return Path(path).is_relative_to(home())


def ptxas_stand_in(replaced: str) -> Path:
    """For a ptxas given by its path, or by the name under which Triton bundles it."""
    script = _wrapper_script(replaced)
    return _publish(_folder_for("scripts", script), {"ptxas": script}) / "ptxas"


def nvcc_launcher() -> Path:
    """A program that runs the nvcc named by its first argument under `ptxrw exec`, as CMake's launchers do."""
    shortcut = f'case $1 in {shlex.quote(str(home()))}/*) exec "$@" ;; esac'
    script = _script("ptxrw.cli.main", fallback=[], arguments=["exec", "--"], shortcut=shortcut)
    return _publish(_folder_for("scripts", script), {"launcher": script}) / "launcher"


def shadow_nvcc(nvcc: str) -> Path:
    """nvcc runs the ptxas beside itself whatever PATH says, so it gets a toolkit of links with that one replaced."""
    if is_stand_in(nvcc):
        return Path(nvcc)
    programs, ptxas = _ask_nvcc(nvcc)
    script = _wrapper_script(ptxas)
    # Headers and libraries keep their real paths, which end up in debug data and in what is linked.
    profile = (programs / _PROFILE).read_text(errors="surrogateescape").replace("$(_HERE_)", str(programs))
    links = {
        **{entry.name: entry for entry in programs.parent.iterdir() if entry != programs and entry.name != "bin"},
        **{f"bin/{entry.name}": entry for entry in programs.iterdir()},
    }
    files: dict[str, str | Path] = {
        **links,
        "bin/ptxas": script,
        f"bin/{_PROFILE}": f"{profile}\nPATH += $(_HERE_):\n",
    }
    return _publish(_folder_for("toolkits", *sorted(map(str, files.values()))), files) / "bin" / "nvcc"


def _ask_nvcc(nvcc: str) -> tuple[Path, str]:
    """The folder that nvcc really lies in, since what is on PATH is often a script, and the ptxas that it runs."""
    question = [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]
    try:
        answer = subprocess.run(
            question, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_FOR_NVCC, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"{nvcc} cannot be run: {error}") from error
    settings = dict(_NVCC_SETTING.findall(os.fsdecode(answer.stderr)))
    ptxas = shutil.which("ptxas", path=settings.get("PATH", ""))
    if ptxas is None or "_HERE_" not in settings:
        raise UnavailableError(f"{nvcc} does not say where its toolkit is")
    return Path(settings["_HERE_"]).resolve(), os.path.realpath(ptxas)


def _wrapper_script(replaced: str) -> str:
    return _script("ptxrw.wrapper.main", fallback=[replaced], arguments=[], parameters=ascii(replaced))


def _script(module: str, *, fallback: list[str], arguments: list[str], parameters: str = "", shortcut: str = "") -> str:
    """It runs this Python as it is set up now, whatever the build does to the environment."""
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    program = _PROGRAM.format(module=module, fallback=fallback, arguments=arguments, parameters=parameters)
    return _SCRIPT.format(
        shortcut=shortcut,
        python=shlex.quote(sys.executable),
        fallback=shlex.join(fallback),
        python_home=shlex.quote(os.environ.get("PYTHONHOME", "")),
        python_path=shlex.quote(os.pathsep.join(map(os.path.abspath, python_path))),
        program=shlex.quote(program),
    )


def _folder_for(kind: str, *content: str) -> Path:
    return home() / kind / key_of(*content)[:16]


def _publish(folder: Path, files: Mapping[str, str | Path]) -> Path:
    """Makes a folder of scripts (texts) and links (paths) appear at once, however many builds ask for it."""
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="draft-", dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        for name, content in files.items():
            (draft / name).parent.mkdir(exist_ok=True, parents=True)
            if isinstance(content, Path):
                (draft / name).symlink_to(content)
            else:
                (draft / name).write_bytes(os.fsencode(content))
                (draft / name).chmod(0o755)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    return folder
