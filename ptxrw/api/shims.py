"""Writes the scripts that start the wrapper, and the shadow toolkits that hold them.

Build folders remember their paths, so they are kept for good, each under a name that follows from its content.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ptxrw.api import build_settings
from ptxrw.cache import key_of
from ptxrw.errors import UnavailableError

STARTUP_FOLDER = Path(__file__).absolute().with_name("startup")
# nvcc adds the words of both to its command line. A build that sets one for itself still passes the other on.
NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

_SECONDS_FOR_NVCC = 30
_NVCC_SETTING = re.compile(r"^#\$ (\w+)=(.*)", re.MULTILINE)
_HOST_COMPILER = re.compile(r"(?:-ccbin|--compiler-bindir|-DCMAKE_CUDA_HOST_COMPILER)[= ]+(\S+)")
# A build must outlive ptxrw: where the Python or the package is gone, the script runs what it stands in for.
_SCRIPT = """\
#!/bin/sh
# Written by `ptxrw exec`, to start ptxrw-ptxas.
[ -x {python} ] || exec {fallback} "$@"
PYTHONHOME={python_home} PYTHONPATH={python_path} exec {python} -S -P -c {program} "$@"
"""
_PROGRAM = """\
import os, sys
try:
    sys.path.append({root!a})
    import ptxrw
    sys.path.pop()
    from ptxrw.wrapper.{module} import {function}
except Exception as error:
    print("ptxrw: warning: nothing is checked:", error, file=sys.stderr, flush=True)
    command = {fallback!a} + sys.argv[1:]
    os.execvp(command[0], command)
status = {function}({parameters})
sys.stdout and sys.stdout.flush()
os._exit(status)
"""
# nvlink takes no prefix. The shell in which nvcc starts it runs this for its output, which is nothing or a bad option.
_NVLINK_PROBE = """\
#!/bin/sh
grep -qsz -e '^[^ ]*nvlink .* -dlto ' /proc/$PPID/cmdline || exit 0
"${0%/*}/nvlink" || echo --refused-by-ptxrw
"""


def is_shim(path: str | Path) -> bool:
    return Path(path).is_relative_to(build_settings.data_folder())


def common_shims() -> Path:
    """Returns the folder of the scripts that name no compiler."""
    files = {
        "ptxas-prefix": _script("main", "before_ptxas"),
        "cicc-prefix": _script("hooks", "around_cicc"),
        "nvlink": _script("hooks", "before_nvlink", fallback="true"),
        "nvlink-probe": _NVLINK_PROBE,
        "nvrtc": _script("hooks", "after_nvrtc", fallback="true"),
        **{f"bundled-{name}": _ptxas_script(name) for name in build_settings.TRITON_PTXAS.values()},
    }
    return _publish("scripts", files)


def ptxas_shim(ptxas: str) -> Path:
    return _publish("scripts", {"ptxas": _ptxas_script(ptxas)}) / "ptxas"


def nvcc_variables() -> dict[str, str]:
    """Returns the words to add to the variables that every nvcc reads, so that it runs its steps through ptxrw."""
    folder = common_shims()
    if re.search(r"""[\\"'`$&;|<>()*?\n]""", str(folder)):
        raise UnavailableError(f"nvcc cannot run a program in {folder}; set XDG_DATA_HOME to a plainer path")
    quote = '"' if " " in str(folder) else ""
    flags = " ".join(f"--{step}-prefix={quote}{folder}/{step}-prefix{quote}" for step in ("cicc", "ptxas"))
    return {**dict.fromkeys(NVCC_FLAGS, flags), "NVLINK_FLAGS": f"`{shlex.quote(f'{folder}/nvlink-probe')}`"}


def leads_nvcc_to_ptxrw(environment: Mapping[str, str]) -> bool:
    return any("/ptxas-prefix" in environment.get(name, "") for name in NVCC_FLAGS)


def nvcc_launcher() -> Path:
    """Returns a program that runs its arguments with `nvcc_variables`, as CMake's launchers do."""
    return _publish("scripts", {"launcher": _nvcc_script()}) / "launcher"


def shadow_nvcc(nvcc: str, command: Sequence[str]) -> Path:
    """Returns the nvcc of a toolkit of links, in which nvcc and ptxas go through ptxrw even without `exec`."""
    if is_shim(nvcc):
        return Path(nvcc)
    programs, ptxas = _ask_nvcc(nvcc, command)
    files: dict[str, str | Path] = {
        **{entry.name: entry for entry in programs.parent.iterdir() if entry != programs and entry.name != "bin"},
        **{f"bin/{entry.name}": entry for entry in programs.iterdir()},
        "bin/ptxas": _ptxas_script(ptxas),
        "bin/nvcc": _nvcc_script(str(Path(nvcc).absolute())),
    }
    return _publish("toolkits", files) / "bin" / "nvcc"


def python_path() -> list[str]:
    """Returns the user's `PYTHONPATH`."""
    folders = map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    return [str(folder.absolute()) for folder in folders if folder != STARTUP_FOLDER]


def _ask_nvcc(nvcc: str, command: Sequence[str]) -> tuple[Path, str]:
    """Returns the folder that nvcc really lies in, since what is on PATH is often a script, and its ptxas."""
    question = [nvcc, "--dryrun", *_host_compiler(command), "-ptx", "-x", "cu", os.devnull]
    environment = os.environ | {NVCC_FLAGS[0]: "", NVCC_FLAGS[1]: nvcc_variables()[NVCC_FLAGS[1]]}
    try:
        answer = subprocess.run(
            question, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_SECONDS_FOR_NVCC
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"{nvcc} cannot be run: {error}") from error
    plan = os.fsdecode(answer.stderr)
    settings = dict(_NVCC_SETTING.findall(plan))
    ptxas = shutil.which("ptxas", path=settings.get("PATH", ""))
    if ptxas is None or "_HERE_" not in settings:
        raise UnavailableError(f"{nvcc} does not say where its toolkit is")
    if any(" --orig_src_file_name " in step and "/cicc-prefix" not in step for step in plan.splitlines()):
        raise UnavailableError(f"{nvcc} does not heed {NVCC_FLAGS[1]}")
    return Path(settings["_HERE_"]).resolve(), ptxas


def _host_compiler(command: Sequence[str]) -> list[str]:
    """Returns the flag for the host compiler that the build names. Even a dry run needs one, and gcc may be absent."""
    words = " ".join([os.environ.get(NVCC_FLAGS[0], ""), *command, os.environ.get(NVCC_FLAGS[1], "")])
    named = [os.environ.get("CUDAHOSTCXX", ""), *_HOST_COMPILER.findall(words)]
    return [f"-ccbin={each}" for each in named if shutil.which(each) or (each and Path(each).is_dir())][-1:]


def _nvcc_script(*command: str) -> str:
    exports = (f'    export {name}="${name} "{shlex.quote(words)}\n' for name, words in nvcc_variables().items())
    return (
        "#!/bin/sh\n# Written by `ptxrw exec`.\n"
        f"case ${NVCC_FLAGS[0]}${NVCC_FLAGS[1]} in */ptxas-prefix*) ;; *)\n"
        f"{''.join(exports)}"
        '    export CCACHE_NAMESPACE="$CCACHE_NAMESPACE+ptxrw"\n'
        "esac\n"
        f'exec {shlex.join(command)} "$@"\n'
    )


def _ptxas_script(replaced: str) -> str:
    return _script("main", "main", fallback=replaced, parameters=ascii(replaced))


def _script(module: str, function: str, *, fallback: str | None = None, parameters: str = "") -> str:
    """Returns a script that runs this Python with its present settings, whatever the build does to the environment."""
    command = [fallback] if fallback else []
    root = str(Path(__file__).absolute().parents[2])
    program = _PROGRAM.format(root=root, module=module, function=function, fallback=command, parameters=parameters)
    return _SCRIPT.format(
        python=shlex.quote(sys.executable),
        fallback=shlex.join(command),
        python_home=shlex.quote(os.environ.get("PYTHONHOME", "")),
        python_path=shlex.quote(os.pathsep.join(python_path())),
        program=shlex.quote(program),
    )


def _publish(kind: str, files: Mapping[str, str | Path]) -> Path:
    """Makes a folder of scripts (texts) and links (paths) appear at once, however many builds ask for it."""
    key = key_of(*sorted(f"{name} {content}" for name, content in files.items()))
    folder = Path(build_settings.data_folder(), kind, key[:16])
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
