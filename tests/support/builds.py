"""Runs the installed programs as a build would, in a folder and an environment of the test's own."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.kernels import CORPUS

HAZARD = (CORPUS / "masked_pack.ptx").read_text()
HAZARD_IN_CUDA = CORPUS / "masked_pack.cu"
# The hazard with no headers, which take nvcc most of its time.
BARE_HAZARD_IN_CUDA = r"""
extern "C" __global__ void pack(const short *in, unsigned *out, int count) {
    unsigned halved;
    asm volatile("{ .reg .pred p; .reg .b16 low, high; .reg .b32 a, b; setp.lt.s32 p, %2, %3;\n"
                 "ld.global.b16 high, [%1]; @p ld.global.b16 low, [%1+2];\n"
                 "cvt.u32.u16 a, high; cvt.u32.u16 b, low; shl.b32 a, a, 16; or.b32 a, a, b;\n"
                 "mul.f16x2 %0, a, a; }" : "=r"(halved) : "l"(in + 2 * threadIdx.x), "r"(threadIdx.x), "r"(count));
    out[threadIdx.x] = halved >> 16;
}
"""
TRITON_SCRIPT = Path(__file__).with_name("triton_pack.py")

_SECONDS = 120
_SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
PTXRW = shutil.which("ptxrw", path=_SEARCH_PATH)
WRAPPER = shutil.which("ptxrw-ptxas", path=_SEARCH_PATH)

# TRITON_PYTHONS names other interpreters, separated as in PATH, so that several releases can be tested at once.
_OWN_TRITON = [sys.executable] if find_spec("triton") else []
_TRITON_PYTHONS = [*_OWN_TRITON, *filter(None, os.environ.get("TRITON_PYTHONS", "").split(os.pathsep))]
_NO_TRITON = pytest.param(None, marks=pytest.mark.skip(reason="Triton is not installed, and TRITON_PYTHONS is not set"))
with_each_triton = pytest.mark.parametrize("python", _TRITON_PYTHONS or [_NO_TRITON])


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not on PATH: {', '.join(missing)}")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def summary_of(result):
    return result.stderr.splitlines()[-1].removeprefix("ptxrw: ")


class Workshop:
    def __init__(self, folder, **variables):
        self.folder = folder
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PTXRW_", "TRITON_"))}
        self._environment = {
            **inherited,
            "PTXRW_CACHE_DIR": os.environ["PTXRW_CACHE_DIR"],
            "PTXRW_LOG": folder / "log.jsonl",
            "XDG_DATA_HOME": folder / "data",
            "TRITON_CACHE_DIR": folder / "triton",
            **variables,
        }

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_bytes()

    def start(self, *command, new_group=False, **variables):
        """A variable that is None is unset."""
        environment = {name: str(value) for name, value in (self._environment | variables).items() if value is not None}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, text=True, start_new_session=new_group, **pipes
        )

    def run(self, *command, stdin="", status=0, **variables):
        with self.start(*command, **variables) as process:
            try:
                stdout, stderr = process.communicate(stdin, _SECONDS)
            finally:
                process.kill()
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def wrap(self, *arguments, **settings):
        return self.run(WRAPPER, *arguments, **settings)

    def exec(self, *command, options=(), **settings):
        return self.run(PTXRW, "exec", *options, "--", *command, **settings)

    @property
    def log(self):
        path = self.folder / "log.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def outcomes(self):
        return [entry["outcome"] for entry in self.log]
