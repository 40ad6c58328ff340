"""The start-up hook of every Python below `ptxrw exec`, which puts this folder on `PYTHONPATH`.

It patches a few modules of the compilers as they are imported, and imports none of them itself:

- Triton and torch choose their assembler as they would without ptxrw, and get a shim for that one. The shim is
  skipped for a module in which a warm worker finds nothing to do.
- CuPy's PTX goes to the wrapper.
- The compilers that keep their code to themselves are reported to the session.

That Python may be older than ptxrw's and lack the package, so this file stands alone.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_TRITON_PTXAS = "TRITON_PTXAS_PATH"
_BUILTINS = b"/libnvrtc-builtins."
_KB_READ_BY_A_COMPILATION = 256  # loading the library touches a few pages, and a compilation some hundred

_SECONDS_AHEAD = 10.0  # after this the shim takes over, with the full time limit
_MARSHAL_VERSION = 4  # which every Python reads alike

_behind_shim: dict[str, str] = {}  # the real ptxas of each shim that was made here
_reporting: set[int] = set()  # the threads that are inside a call that has been reported


def has_run_nvrtc(process: str) -> bool:
    """Returns whether a process has read NVRTC's built-in headers. That it has loaded them says nothing: torch does."""
    with open(f"/proc/{process}/maps", "rb") as maps:
        if _BUILTINS not in maps.read():
            return False
    with open(f"/proc/{process}/smaps", "rb") as smaps:
        regions = smaps.read().split(_BUILTINS)[1:]
    for region in regions:
        size, resident = (int(region.partition(field)[2].split(None, 1)[0]) for field in (b"\nSize:", b"\nRss:"))
        if _KB_READ_BY_A_COMPILATION <= resident < size:  # all of it is resident in a process that locks its memory
            return True
    return False


def _session_folder() -> str:
    """Raises `OSError` if there is no session, or if this process has outlived it."""
    folder = os.environ.get("PTXRW_SESSION", "")
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(folder)
    return folder


def _report(outcome: str, route: str, name: str) -> None:
    import json

    line = json.dumps({"outcome": outcome, "route": route, "name": name, "process": str(os.getpid())})
    try:
        with open(os.path.join(_session_folder(), "journal"), "ab") as journal:
            journal.write(f"{line}\n".encode())
    except OSError:
        return


def _report_nvrtc() -> None:
    """Catches NVRTC whatever has called it, even in a process that is too brief for the session to sample."""
    try:
        if has_run_nvrtc("self"):
            _report("detected", "NVRTC", f"process {os.getpid()} (python)")
    except OSError:
        return


def _as_bypass(route: str, owner_name: str, attribute: str) -> Callable[[Any], None]:
    """Returns a patch that reports each call of a module's function, or of a method of its class."""

    def patch(module: Any) -> None:
        owner = getattr(module, owner_name) if owner_name else module
        original = vars(owner)[attribute]
        is_classmethod = isinstance(original, classmethod)
        function = original.__func__ if is_classmethod else original

        def reporting(*arguments: Any, **keywords: Any) -> Any:
            if _thread.get_ident() in _reporting:
                return function(*arguments, **keywords)
            _report("bypassed", route, f"a module of {module.__name__}")
            _reporting.add(_thread.get_ident())
            try:
                return function(*arguments, **keywords)
            finally:
                _reporting.discard(_thread.get_ident())

        setattr(owner, attribute, classmethod(reporting) if is_classmethod else reporting)

    return patch


def _is_default_shim(path: str | None) -> bool:
    """Returns whether `exec` has set this path in a variable that the user had left unset."""
    folder, name = os.path.split(path or "")
    return name.startswith("bundled-") and os.path.isfile(os.path.join(folder, "ptxas-prefix"))


def _shim_for(ptxas: str) -> str:
    import hashlib
    import shlex

    if ptxas.startswith(os.path.dirname(os.path.dirname(_SHIMS)) + os.sep):
        return ptxas
    ptxas = os.path.abspath(ptxas) if os.sep in ptxas else ptxas
    path = os.path.join(_SHIMS, f"ptxas-{hashlib.sha256(os.fsencode(ptxas)).hexdigest()[:16]}")
    if not os.path.exists(path):
        if not os.access(_SHIMS, os.W_OK):
            _report("bypassed", "ptxas", ptxas)
            return ptxas
        draft = f"{path}.{os.getpid()}.{_thread.get_ident()}"
        with open(draft, "wb") as script:
            prefix = shlex.quote(os.path.join(_SHIMS, "ptxas-prefix"))
            script.write(os.fsencode(f'#!/bin/sh\nexec {prefix} {shlex.quote(ptxas)} "$@"\n'))
        os.chmod(draft, 0o755)
        os.replace(draft, path)
    _behind_shim[path] = ptxas
    return path


def _patch_triton(knobs: Any) -> None:
    """Wraps whichever ptxas Triton settles on, also one that the program names after `exec` has started it."""
    choose = knobs.env_nvidia_tool.transform

    def transform(knob: Any, path: str | None) -> Any:
        if not knob.binary.startswith("ptxas"):
            return choose(knob, path)
        return choose(knob, _shim_for(choose(knob, None if _is_default_shim(path) else path).path))

    knobs.env_nvidia_tool.transform = transform


def _patch_triton_backend(backend: Any) -> None:
    """Gives this one module a `subprocess` that asks a warm worker before it runs a shim."""
    subprocess = backend.subprocess

    class Subprocess:
        def __getattr__(self, name: str) -> Any:
            return getattr(subprocess, name)

        def run(self, command: Any, **keywords: Any) -> Any:
            if command[0] in _behind_shim and keywords.keys().isdisjoint({"env", "cwd"}):
                ptxas = _check_ahead(_behind_shim[command[0]], list(map(str, command[1:])))
                if ptxas is not None:
                    return subprocess.run([ptxas, *command[1:]], env={**os.environ, "PTXRW_CALLED": ptxas}, **keywords)
            return subprocess.run(command, **keywords)

    backend.subprocess = Subprocess()


def _check_ahead(ptxas: str, words: list[str]) -> str | None:
    """Returns the answer of `wrapper.ahead.check_ahead`, or None if there is none."""
    import marshal
    import socket

    try:
        request = ("check_ahead", (ptxas, words, os.getcwd(), dict(os.environ)), _SECONDS_AHEAD)
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
            connection.settimeout(_SECONDS_AHEAD)
            connection.connect(os.path.join(_session_folder(), "socket"))
            connection.sendall(marshal.dumps(request, _MARSHAL_VERSION))
            connection.shutdown(socket.SHUT_WR)
            real: str | None = marshal.loads(answer.read()[1:])  # after the byte that accepts the request
    except (OSError, EOFError, ValueError):
        return None
    return real


def _patch_inductor(tasks: Any) -> None:
    """torch names its own ptxas only if the variable is unset, so it must not see the default shim."""
    choose = tasks._set_triton_ptxas_path

    def set_triton_ptxas_path() -> None:
        if not _is_default_shim(os.environ.get(_TRITON_PTXAS)):
            choose()
            return
        default = os.environ.pop(_TRITON_PTXAS)
        try:
            choose()
        finally:
            chosen = os.environ.get(_TRITON_PTXAS)
            os.environ[_TRITON_PTXAS] = _shim_for(chosen) if chosen else default

    vars(set_triton_ptxas_path).update({name: getattr(choose, name) for name in dir(choose) if "cache_" in name})
    tasks._set_triton_ptxas_path = set_triton_ptxas_path


def _patch_cupy(compiler: Any) -> None:
    compile_program = compiler._NVRTCProgram.compile

    def checked(program: Any, options: Any = (), *arguments: Any, **keywords: Any) -> Any:
        _report("", "NVRTC", "")
        code, names = compile_program(program, options, *arguments, **keywords)
        if not program.src:  # CuPy keys its cache on the comments that an empty program yields
            return f"// {os.environ.get('PTXRW_BUILD_KEY')}\n".encode() + code, names
        name = os.path.basename(program.name) or "a module of CuPy"
        if program.method == "lto":
            _report("bypassed", "link-time optimisation", name)
            return code, names
        targets = [each.partition("=")[2] for each in options if each.startswith(("-arch=", "--gpu-architecture="))]
        ptx = code if program.method == "ptx" else compiler.nvrtc.getPTX(program.ptr)
        arch = targets[-1] if targets and program.method == "cubin" else "compute"
        return _fixed_by_wrapper(name, arch, ptx) or code, names

    compiler._NVRTCProgram.compile = checked


def _fixed_by_wrapper(name: str, arch: str, ptx: bytes) -> bytes:
    import subprocess

    command = [os.path.join(_SHIMS, "nvrtc"), name, arch]
    wrapper = subprocess.run(command, input=ptx.rstrip(b"\0"), stdout=subprocess.PIPE)
    if wrapper.returncode:
        raise RuntimeError(f"ptxrw has refused {name}")
    return wrapper.stdout


_SHIMS = os.environ.get("PTXRW_SHIMS", "")
_PATCHES: dict[str, Callable[[Any], None]] = {
    "triton.knobs": _patch_triton,
    "triton.backends.nvidia.compiler": _patch_triton_backend,
    "torch._inductor.runtime.compile_tasks": _patch_inductor,
    "cupy.cuda.compiler": _patch_cupy,
    "numba.cuda.cudadrv.nvvm": _as_bypass("Numba", "CompilationUnit", "compile"),
    "numba.cuda.dispatcher": _as_bypass("Numba", "_Kernel", "_rebuild"),  # a kernel from Numba's cache
    "cuda.bindings.nvrtc": _as_bypass("NVRTC", "", "nvrtcCompileProgram"),
    "cuda.bindings.nvvm": _as_bypass("NVVM", "", "compile_program"),
    "cuda.bindings.nvjitlink": _as_bypass("nvJitLink", "", "complete"),
}


class _PatchingFinder:
    """Finds a module as the other finders would, and has it patched once it has run."""

    def __init__(self) -> None:
        self._seeking: set[str] = set()  # another finder may ask every finder in turn, as Numba's does

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _PATCHES or name in self._seeking:
            return None
        self._seeking.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._seeking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            _patch_after_loading(spec.loader, name)
        return spec


def _patch_after_loading(loader: Any, name: str) -> None:
    load = loader.exec_module

    def exec_module(module: Any) -> None:
        load(module)
        try:
            if module.__name__ == name:  # a loader can serve many modules
                _PATCHES[name](module)
        except (AttributeError, KeyError):
            return  # a release with other names is left to the variables and to the session's sampling

    loader.exec_module = exec_module


def _run_shadowed_hook() -> None:
    """Runs the `sitecustomize` that this file hides, and leaves it under that name."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if not folder.endswith("ptxrw/api/startup")])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.path.isdir(_SHIMS):
        sys.meta_path.insert(0, _PatchingFinder())
        atexit.register(_report_nvrtc)
    _run_shadowed_hook()
