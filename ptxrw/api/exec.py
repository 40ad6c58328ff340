"""`ptxrw exec`: the command and the environment under which the compilers of a build call the wrapper."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ptxrw.api import build_settings, shims
from ptxrw.api.config import Config, find_config_file, load_config
from ptxrw.api.results import conditions_key
from ptxrw.cache import key_of
from ptxrw.errors import PtxrwError, UsageError
from ptxrw.programs import installed, is_program, is_wrapper, named_ptxas
from ptxrw.rewrite.options import Options
from ptxrw.toolchain import Release

_CMAKE_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER"
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_COMPILER_VARIABLES = ("CUDACXX", "NVCC")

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
    """Puts the wrapper in the place of ptxas for Triton, torch.compile, nvcc, CMake and CuPy below a command."""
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
        build_settings.GENERATION: build_settings.generation(),
        build_settings.SHIMS: shims.common_shims(),
    }
    setup = _Setup(list(command), {**os.environ, **{name: str(value) for name, value in settings.items() if value}})
    setup.tag_caches(build_options(load_config(config) if config else Config()))
    setup.wrap_python()
    setup.wrap_toolkit()
    if log and not os.path.isdir(Path(log).parent):  # noqa: PTH112 - Path.is_dir can raise
        setup.warnings.append(f"nothing is logged until the folder of {log} exists")
    return Build(tuple(setup.command), setup.environment, tuple(dict.fromkeys(setup.warnings)))


def build_options(config: Config, release: Release | None = None, arch: str | None = None) -> Options:
    """Returns the options for a build: no unsafe fixes, a known assembler, and a time limit enforced from outside."""
    return replace(config.options, unsafe_fixes=False, ptxas_release=release, ptxas_arch=arch, timeout=None)


class _Setup:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.command = command
        self.environment = environment
        self.warnings: list[str] = []
        self._is_strict = environment.get(build_settings.STRICT) == "1"
        self._shadows: dict[str, Path] = {}

    def tag_caches(self, options: Options) -> None:
        """Keeps checked results apart from others in the caches that do not ask ptxas for its version."""
        conditions = (conditions_key(options), self.environment.get(build_settings.PTXAS, ""))
        tag = f"ptxrw-{'strict-' if self._is_strict else ''}{key_of(*conditions)[:16]}"
        self.environment[build_settings.BUILD_KEY] = key = f"{tag}-{self.environment[build_settings.GENERATION]}"
        for variable, value in (("TORCH_COMPILE_CACHE_KEY_TAG", key), ("CCACHE_NAMESPACE", tag)):
            self.environment[variable] = f"{os.environ.get(variable, '')}+{value}"

    def wrap_python(self) -> None:
        for variable, bundled in build_settings.TRITON_PTXAS.items():
            chosen = shutil.which(os.environ.get(variable, ""))
            if chosen is not None and shims.is_shim(chosen):
                continue
            if chosen is None or is_wrapper(chosen):
                self.environment[variable] = str(shims.common_shims() / f"bundled-{bundled}")
            else:
                self.environment[variable] = str(shims.ptxas_shim(str(Path(chosen).absolute())))
        own = [os.environ["PYTHONPATH"]] if os.environ.get("PYTHONPATH") else []
        if str(shims.STARTUP_FOLDER) not in "".join(own).split(os.pathsep):
            self.environment["PYTHONPATH"] = os.pathsep.join([str(shims.STARTUP_FOLDER), *own])

    def wrap_toolkit(self) -> None:
        try:
            self._wrap_every_nvcc()
        except PtxrwError as error:
            self._give_up("nvcc", error)
            return
        program = self.command[0]
        if Path(program).name == "nvcc":
            self.command[0] = self._replacement_for(program)
        elif Path(program).name == "ptxas" and (ptxas := shutil.which(program)) and not is_wrapper(ptxas):
            self.command[0] = str(shims.ptxas_shim(str(Path(ptxas).absolute())))
        self._wrap_search_path()
        for variable in _TOOLKIT_VARIABLES:
            if (toolkit := os.environ.get(variable)) and (shadow := self._shadow(f"{toolkit}/bin/nvcc")):
                self.environment[variable] = str(shadow.parents[1])
        for variable in _COMPILER_VARIABLES:
            if Path(compiler := os.environ.get(variable, "")).name == "nvcc":
                self.environment[variable] = self._replacement_for(compiler)

    def _wrap_every_nvcc(self) -> None:
        """The variables reach an nvcc whatever calls it. A CMake folder keeps the launcher, which sets them again."""
        if not shims.leads_nvcc_to_ptxrw(os.environ):
            for variable, words in shims.nvcc_variables().items():
                self.environment[variable] = f"{os.environ.get(variable, '')} {words}".lstrip()
        launchers = [launcher for launcher in os.environ.get(_CMAKE_LAUNCHER, "").split(";") if launcher]
        if not any(map(shims.is_shim, launchers)):
            self.environment[_CMAKE_LAUNCHER] = ";".join([str(shims.nvcc_launcher()), *launchers])

    def _wrap_search_path(self) -> None:
        """The shadow goes just before the real nvcc, so that it hides no other program."""
        nvcc = next(installed("nvcc"), None)
        if nvcc is None or shims.is_shim(nvcc) or (shadow := self._shadow(nvcc)) is None:
            return
        folders = os.get_exec_path()
        place = next((at for at, folder in enumerate(folders) if is_program(f"{folder}/nvcc")), len(folders))
        self.environment["PATH"] = os.pathsep.join([*folders[:place], str(shadow.parent), *folders[place:]])

    def _replacement_for(self, nvcc: str) -> str:
        """A bare name is left to PATH."""
        return str(self._shadow(nvcc) or nvcc) if os.sep in nvcc else nvcc

    def _shadow(self, nvcc: str) -> Path | None:
        try:
            if nvcc not in self._shadows and is_program(nvcc):
                self._shadows[nvcc] = shims.shadow_nvcc(nvcc, self.command)
        except (PtxrwError, OSError) as error:
            self._give_up(nvcc, error)
        return self._shadows.get(nvcc)

    def _give_up(self, nvcc: str, error: Exception) -> None:
        if self._is_strict:
            raise error
        self.warnings.append(f"what {nvcc} builds will not be checked: {error}")
