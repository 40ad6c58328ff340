"""`ptxrw exec`: writes the shims and shadow toolkits that put the wrapper in the place of ptxas.

Build folders remember their paths, so they are kept for good, each under a name that follows from its content.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ptxrw.api import build_settings
from ptxrw.api.config import Config, find_config_file, load_config
from ptxrw.api.results import conditions_key
from ptxrw.cache import key_of
from ptxrw.errors import PtxrwError, UnavailableError, UsageError
from ptxrw.programs import installed, is_program, is_wrapper, named_ptxas
from ptxrw.rewrite.options import Options
from ptxrw.toolchain import Release

_TORCH_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
_CMAKE_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER"
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_COMPILER_VARIABLES = ("CUDACXX", "NVCC")
_CMAKE_SETTING = re.compile(r"^(CMAKE_CUDA_COMPILER\w*):\w+=(.+)", re.MULTILINE)

_Path = str | os.PathLike[str]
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


@dataclass(frozen=True)
class Build:
    """A command and its environment, ready for `subprocess.run(build.command, env=build.environment)`."""

    command: tuple[str, ...]
    environment: dict[str, str]
    warnings: tuple[str, ...]  # where the wrapper will not be reached


def prepare_build(
    command: Sequence[str],
    *,
    strict: bool = False,
    log: _Path | None = None,
    timeout: float | None = None,
    ptxas: _Path | None = None,
    config: _Path | None = None,
    cache: bool = True,
) -> Build:
    """Puts the wrapper in the place of ptxas for Triton, torch.compile, nvcc and CMake below a command."""
    if not command or not command[0]:
        raise UsageError("there is no command to run")
    config = config or os.environ.get(build_settings.CONFIG) or find_config_file()
    log = log or os.environ.get(build_settings.LOG)
    ptxas, setting = (ptxas, "--ptxas") if ptxas else (os.environ.get(build_settings.PTXAS), build_settings.PTXAS)
    settings = {
        build_settings.STRICT: "1" if strict or build_settings.is_on(build_settings.STRICT) else "",
        build_settings.PTXAS: ptxas and named_ptxas(ptxas, setting),
        build_settings.CONFIG: config and Path(config).absolute(),
        build_settings.LOG: log and Path(log).absolute(),
        build_settings.TIMEOUT: timeout,
        build_settings.NO_CACHE: "" if cache else "1",
    }
    setup = _Setup(list(command), {**os.environ, **{name: str(value) for name, value in settings.items() if value}})
    setup.wrap_triton(build_options(load_config(config) if config else Config()))
    setup.wrap_nvcc()
    if log and not os.path.isdir(Path(log).parent):  # noqa: PTH112 - Path.is_dir can raise
        setup.warnings.append(f"nothing is logged until the folder of {log} exists")
    warnings = tuple(dict.fromkeys([*setup.warnings, *_unreached_cmake_folders(command)]))
    return Build(tuple(setup.command), setup.environment, warnings)


def build_options(config: Config, release: Release | None = None) -> Options:
    """Returns the options for a build: no unsafe fixes, a known assembler, and a time limit enforced from outside."""
    return replace(config.options, unsafe_fixes=False, ptxas_release=release, timeout=None)


class _Setup:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.command = command
        self.environment = environment
        self.warnings: list[str] = []

    def wrap_triton(self, options: Options) -> None:
        for variable, bundled in build_settings.TRITON_PTXAS.items():
            chosen = shutil.which(os.environ.get(variable, ""))
            if chosen is None or not _is_shim(chosen):
                replaced = bundled if chosen is None or is_wrapper(chosen) else str(Path(chosen).absolute())
                self.environment[variable] = str(_ptxas_shim(replaced))
        # torch.compile's graph cache does not ask ptxas for its version, as Triton's own does.
        mode = "strict-" if self.environment.get(build_settings.STRICT) == "1" else ""
        self.environment[_TORCH_TAG] = f"{os.environ.get(_TORCH_TAG, '')}+ptxrw-{mode}{conditions_key(options)[:16]}"

    def wrap_nvcc(self) -> None:
        if Path(self.command[0]).name == "nvcc":
            self.command[0] = self._replacement_for(self.command[0])
        self._wrap_search_path()
        for variable in _TOOLKIT_VARIABLES:
            if (toolkit := os.environ.get(variable)) and (shadow := self._shadow(f"{toolkit}/bin/nvcc")):
                self.environment[variable] = str(shadow.parents[1])
        for variable in _COMPILER_VARIABLES:
            if Path(compiler := os.environ.get(variable, "")).name == "nvcc":
                self.environment[variable] = self._replacement_for(compiler)
        self.environment.setdefault(_CMAKE_LAUNCHER, str(_nvcc_launcher()))

    def _wrap_search_path(self) -> None:
        """The shadow goes just before the real nvcc, so that it hides no other program."""
        nvcc = next(installed("nvcc"), None)
        if nvcc is None or _is_shim(nvcc) or (shadow := self._shadow(nvcc)) is None:
            return
        folders = os.get_exec_path()
        place = next((at for at, folder in enumerate(folders) if is_program(f"{folder}/nvcc")), len(folders))
        self.environment["PATH"] = os.pathsep.join([*folders[:place], str(shadow.parent), *folders[place:]])

    def _replacement_for(self, nvcc: str) -> str:
        """A bare name is left to PATH."""
        return str(self._shadow(nvcc) or nvcc) if os.sep in nvcc else nvcc

    def _shadow(self, nvcc: str) -> Path | None:
        try:
            return _shadow_nvcc(nvcc) if is_program(nvcc) else None
        except (PtxrwError, OSError) as error:
            if self.environment.get(build_settings.STRICT) == "1":
                raise
            self.warnings.append(f"what {nvcc} builds will not be checked: {error}")
            return None


def _unreached_cmake_folders(command: Sequence[str]) -> Iterator[str]:
    """Warns of build folders that were configured without the wrapper, and so still call the real nvcc."""
    if any(word.startswith((f"-D{_CMAKE_LAUNCHER}", "--fresh")) for word in command):
        return
    for folder in (".", *command[1:]):
        path = Path(folder, "CMakeCache.txt")
        try:
            settings = dict(_CMAKE_SETTING.findall(path.read_text(errors="replace")))
        except OSError:
            continue
        if "CMAKE_CUDA_COMPILER" in settings and not any(map(_is_shim, settings.values())):
            remedy = shlex.join(["cmake", f"-D{_CMAKE_LAUNCHER}={_nvcc_launcher()}", folder])
            yield f"{path} was made without ptxrw, so its kernels will not be checked; run `{remedy}` once"


def _shim_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "ptxrw").absolute()


def _is_shim(path: str | Path) -> bool:
    return Path(path).is_relative_to(_shim_folder())


def _ptxas_shim(replaced: str) -> Path:
    """Returns the shim for a ptxas that is given by its path, or by the name under which Triton bundles it."""
    script = _wrapper_script(replaced)
    return _publish(_folder_for("scripts", script), {"ptxas": script}) / "ptxas"


def _nvcc_launcher() -> Path:
    """A program that runs the nvcc named by its first argument under `ptxrw exec`, as CMake's launchers do."""
    shortcut = f'case $1 in {shlex.quote(str(_shim_folder()))}/*) exec "$@" ;; esac'
    script = _script("ptxrw.cli.main", fallback=[], arguments=["exec", "--"], shortcut=shortcut)
    return _publish(_folder_for("scripts", script), {"launcher": script}) / "launcher"


def _shadow_nvcc(nvcc: str) -> Path:
    """nvcc runs the ptxas beside itself whatever PATH says, so it gets a toolkit of links with that one replaced."""
    if _is_shim(nvcc):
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
    """Returns a script that runs this Python with its present settings, whatever the build does to the environment."""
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
    return _shim_folder() / kind / key_of(*content)[:16]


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
