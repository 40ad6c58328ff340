"""`ptxrw exec`."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ptxrw.api import build_settings, stand_ins
from ptxrw.api.config import Config, find_config_file, load_config
from ptxrw.api.results import conditions_key
from ptxrw.errors import PtxrwError, UsageError
from ptxrw.programs import installed, is_program, is_wrapper, named_ptxas
from ptxrw.rewrite.options import Options
from ptxrw.toolchain import Release

_TORCH_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
_CMAKE_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER"
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_COMPILER_VARIABLES = ("CUDACXX", "NVCC")
_CMAKE_SETTING = re.compile(r"^(CMAKE_CUDA_COMPILER\w*):\w+=(.+)", re.MULTILINE)

_Path = str | os.PathLike[str]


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
    """A build never changes behaviour on purpose, knows its assembler, and has its time limit held from outside."""
    return replace(config.options, unsafe_fixes=False, ptxas_release=release, timeout=None)


class _Setup:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.command = command
        self.environment = environment
        self.warnings: list[str] = []

    def wrap_triton(self, options: Options) -> None:
        for variable, bundled in build_settings.TRITON_PTXAS.items():
            chosen = shutil.which(os.environ.get(variable, ""))
            if chosen is None or not stand_ins.is_stand_in(chosen):
                replaced = bundled if chosen is None or is_wrapper(chosen) else str(Path(chosen).absolute())
                self.environment[variable] = str(stand_ins.ptxas_stand_in(replaced))
        # torch.compile's graph cache does not ask ptxas for its version, as Triton's own does.
        mode = "strict-" if self.environment.get(build_settings.STRICT) == "1" else ""
        self.environment[_TORCH_TAG] = f"{os.environ.get(_TORCH_TAG, '')}+ptxrw-{mode}{conditions_key(options)[:16]}"

    def wrap_nvcc(self) -> None:
        if Path(self.command[0]).name == "nvcc":
            self.command[0] = self._in_the_place_of(self.command[0])
        self._wrap_search_path()
        for variable in _TOOLKIT_VARIABLES:
            if (toolkit := os.environ.get(variable)) and (shadow := self._shadow(f"{toolkit}/bin/nvcc")):
                self.environment[variable] = str(shadow.parents[1])
        for variable in _COMPILER_VARIABLES:
            if Path(compiler := os.environ.get(variable, "")).name == "nvcc":
                self.environment[variable] = self._in_the_place_of(compiler)
        self.environment.setdefault(_CMAKE_LAUNCHER, str(stand_ins.nvcc_launcher()))

    def _wrap_search_path(self) -> None:
        """The shadow goes just before the real nvcc, so that it hides no other program."""
        nvcc = next(installed("nvcc"), None)
        if nvcc is None or stand_ins.is_stand_in(nvcc) or (shadow := self._shadow(nvcc)) is None:
            return
        folders = os.get_exec_path()
        place = next((at for at, folder in enumerate(folders) if is_program(f"{folder}/nvcc")), len(folders))
        self.environment["PATH"] = os.pathsep.join([*folders[:place], str(shadow.parent), *folders[place:]])

    def _in_the_place_of(self, nvcc: str) -> str:
        """A bare name is left to PATH."""
        return str(self._shadow(nvcc) or nvcc) if os.sep in nvcc else nvcc

    def _shadow(self, nvcc: str) -> Path | None:
        try:
            return stand_ins.shadow_nvcc(nvcc) if is_program(nvcc) else None
        except (PtxrwError, OSError) as error:
            if self.environment.get(build_settings.STRICT) == "1":
                raise
            self.warnings.append(f"what {nvcc} builds will not be checked: {error}")
            return None


def _unreached_cmake_folders(command: Sequence[str]) -> Iterator[str]:
    """A build folder that was configured without the wrapper goes on calling the real nvcc by its path."""
    if any(word.startswith((f"-D{_CMAKE_LAUNCHER}", "--fresh")) for word in command):
        return
    for folder in (".", *command[1:]):
        path = Path(folder, "CMakeCache.txt")
        try:
            settings = dict(_CMAKE_SETTING.findall(path.read_text(errors="replace")))
        except OSError:
            continue
        if "CMAKE_CUDA_COMPILER" in settings and not any(map(stand_ins.is_stand_in, settings.values())):
            cure = shlex.join(["cmake", f"-D{_CMAKE_LAUNCHER}={stand_ins.nvcc_launcher()}", folder])
            yield f"{path} was made without ptxrw, so its kernels will not be checked; run `{cure}` once"
