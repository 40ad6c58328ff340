"""The scripts that reproduce a fault without ptxrw, each with the files that it reads."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

import numpy as np

from ptxrw.confirmation.differences import Difference
from ptxrw.gpu.images import Assembler, confined_to
from ptxrw.gpu.poison import poison_kernel
from ptxrw.gpu.runner import POISON
from ptxrw.ir.program import parameters_of
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch, Pointer
from ptxrw.launch.contents import contents_of
from ptxrw.launch.parameters import Filled, fill_globals, fill_parameters
from ptxrw.machine.kernels import cluster_of, kernel_named, settable_variables, slots_of
from ptxrw.reduction.folder import PTX_FILE
from ptxrw.toolchain import Ptxas
from ptxrw.toolchain.ptxas import as_ascii

CHOICE_OF_PTXAS = "It takes the ptxas that `PTXAS` names, or else the one on the path."


class _Script(Template):
    delimiter = "@@"  # the shell needs `$`


def crash_script(ptxas: Ptxas, arguments: str, runs: int) -> dict[str, bytes]:
    return _filled("reproduce.sh", {"ptxas": ptxas, "arguments": arguments, "runs": runs})


def miscompile_script(
    program: PtxProgram, launch: Launch, assembler: Assembler, arch: str, wrong: Sequence[Difference]
) -> dict[str, bytes]:
    kernel = kernel_named(program, launch.kernel)
    files = {"buffers.npz": _buffers(launch, wrong), "dirt.ptx": poison_kernel().encode()}
    if launch.only_blocks:
        files["confined.ptx"] = as_ascii(confined_to(launch.only_blocks, program, kernel))
    cluster = cluster_of(kernel, launch)
    constants = {
        "MODULE": "confined.ptx" if launch.only_blocks else PTX_FILE,
        "KERNEL": kernel.name,
        "ARCH": assembler.ptxas and arch,
        "LEVEL": assembler.level,
        "GRID": tuple(launch.grid),
        "BLOCK": tuple(launch.block),
        "CLUSTER": tuple(cluster) if cluster and cluster.volume > 1 else None,
        "SHARED": launch.shared,
        "BUFFERS": list(launch.buffers),
        "PARAMETERS": _images(fill_parameters(launch, slots_of(parameters_of(kernel)))),
        "VARIABLES": _images(fill_globals(launch, slots_of(settable_variables(program)))),
    }
    values = {name: repr(value) for name, value in constants.items()}
    return files | _filled("reproduce.py", {**values, "assembler": assembler, "POISON": hex(POISON)})


def _images(slots: Sequence[Filled]) -> dict[str, tuple[str, dict[int, str]]]:
    images = {}
    for filled in slots:
        pointers = {each.offset: each.content.buffer for each in filled.pieces if isinstance(each.content, Pointer)}
        images[filled.slot.name] = filled.to_bytes(dict.fromkeys(pointers.values(), 0)).hex(), pointers
    return images


def _buffers(launch: Launch, wrong: Sequence[Difference]) -> bytes:
    arrays = {f"initial.{name}": each.elements(0, each.buffer.count) for name, each in contents_of(launch).items()}
    for difference in wrong:
        arrays[f"indices.{difference.name}"] = difference.indices.astype(np.uint64)
        arrays[f"expected.{difference.name}"] = difference.expected.at(difference.indices)
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def _filled(name: str, values: Mapping[str, object]) -> dict[str, bytes]:
    template = (Path(__file__).with_name("templates") / f"{name}.template").read_text("utf-8")
    return {name: _Script(template).substitute(values).encode()}
