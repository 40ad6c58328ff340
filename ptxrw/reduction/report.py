"""Writes the folder of a bug report: the test case, the report, and scripts that reproduce it without ptxrw."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Template

import numpy as np

from ptxrw.errors import InputError
from ptxrw.files import write_atomically
from ptxrw.gpu.images import Assembler, confined_to
from ptxrw.gpu.poison import poison_kernel
from ptxrw.gpu.runner import POISON
from ptxrw.gpu.tensor_maps import encoder_call
from ptxrw.ir.program import parameters_of
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Launch, Pointer, save_launch
from ptxrw.launch.contents import contents_of
from ptxrw.launch.differences import Difference
from ptxrw.launch.parameters import Filled, fill_globals, fill_held_maps, fill_parameters
from ptxrw.launch.writing import with_saved_arrays
from ptxrw.machine.kernels import cluster_of, kernel_named, settable_variables, slots_of
from ptxrw.reduction.conditions import Reproduction
from ptxrw.reduction.testcase import TestCase
from ptxrw.toolchain import Ptxas
from ptxrw.toolchain.ptxas import as_ascii

PTX_FILE = "reduced.ptx"
LAUNCH_FILE = "launch.json"
REPORT_FILE = "report.md"
_FILES_OF_SCRIPTS = ("reproduce.sh", "reproduce.py", "buffers.npz", "dirt.ptx", "confined.ptx")
_OWN_FILES = (PTX_FILE, LAUNCH_FILE, "launch-*.npy", REPORT_FILE, *_FILES_OF_SCRIPTS)


class ReportFolder:
    """Refuses a folder where it would overwrite an input, or files that no earlier reduction wrote."""

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        self.path = path
        self._written: TestCase | None = None
        if path.exists() and not path.is_dir():
            raise InputError(str(path), "is not a folder")
        own = self._own_files()
        if own and path / PTX_FILE not in own:
            raise InputError(str(own[0]), "would be overwritten; choose another folder")
        for given in inputs:
            if given.resolve() in (file.resolve() for file in own):
                raise InputError(str(given), "is an input and would be overwritten; choose another folder")

    def _own_files(self) -> list[Path]:
        return [file for pattern in _OWN_FILES for file in self.path.glob(pattern)]

    def keep(self, testcase: TestCase) -> None:
        """Writes the best case so far, and deletes the files of the one before."""
        if testcase is self._written:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for stale in set(self._own_files()) - write_testcase(testcase, self.path):
                stale.unlink()
        except OSError as error:
            raise InputError(str(self.path), f"cannot be written: {error.strerror}") from error
        self._written = testcase

    def finish(self, testcase: TestCase, evidence: Reproduction) -> list[Path]:
        """Adds the report and its script, and lists all the files."""
        self.keep(testcase)
        for name, content in {**evidence.files(), REPORT_FILE: _report(testcase, evidence).encode()}.items():
            write_atomically(self.path / name, content)
        return self._own_files()


def write_testcase(testcase: TestCase, folder: Path) -> set[Path]:
    """Writes the module, the launch and the launch's data files, and returns their paths."""
    write_atomically(folder / PTX_FILE, as_ascii(testcase.text))
    if testcase.launch is None:
        return {folder / PTX_FILE}
    launch = with_saved_arrays(testcase.launch, folder / "launch-")
    save_launch(launch, folder / LAUNCH_FILE)
    return {folder / PTX_FILE, folder / LAUNCH_FILE, *data_files(launch)}


def data_files(launch: Launch) -> list[Path]:
    return [buffer.file for buffer in launch.buffers.values() if buffer.file is not None]


def _report(testcase: TestCase, evidence: Reproduction) -> str:
    subject = f"The module is `{PTX_FILE}`" + (f", and its launch is `{LAUNCH_FILE}`." if testcase.launch else ".")
    paragraphs = [
        f"# {evidence.title}",
        subject,
        f"**Expected:** {evidence.expected}",
        f"**Seen:** {evidence.seen}",
        *([f"**To reproduce:** {evidence.recipe}"] if evidence.recipe else []),
        "## Versions",
        "\n".join(f"- {name}: {version}" for name, version in evidence.versions.items()),
    ]
    return "\n\n".join(paragraphs) + "\n"


CHOICE_OF_PTXAS = "It takes the ptxas that `PTXAS` names, or else the one on the path."


class _Script(Template):
    delimiter = "@@"  # the shell needs `$`


def crash_script(ptxas: Ptxas, arguments: str, runs: int) -> dict[str, bytes]:
    return _from_template("reproduce.sh", {"ptxas": ptxas, "arguments": arguments, "runs": runs})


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
        "FLAGS": list(assembler.flags),
        "GRID": tuple(launch.grid),
        "BLOCK": tuple(launch.block),
        "CLUSTER": tuple(cluster) if cluster and cluster.volume > 1 else None,
        "SHARED": launch.shared,
        "BUFFERS": list(launch.buffers),
        "PARAMETERS": _slot_images(fill_parameters(launch, slots_of(parameters_of(kernel)))),
        "VARIABLES": _slot_images(fill_globals(launch, slots_of(settable_variables(program)))),
        "HELD_MAPS": _slot_images(fill_held_maps(launch)),
    }
    values = {name: repr(value) for name, value in constants.items()}
    return files | _from_template("reproduce.py", {**values, "assembler": assembler, "POISON": hex(POISON)})


def _slot_images(slots: Sequence[Filled]) -> dict[str, tuple[object, ...]]:
    images: dict[str, tuple[object, ...]] = {}
    for filled in slots:
        pointers = {each.offset: each.content.buffer for each in filled.pieces if isinstance(each.content, Pointer)}
        maps = {each.offset: tuple(encoder_call(each.layout)) for each in filled.maps}
        images[filled.slot.name] = filled.to_bytes(dict.fromkeys(pointers.values(), 0)).hex(), pointers, maps
    return images


def _buffers(launch: Launch, wrong: Sequence[Difference]) -> bytes:
    arrays = {f"initial.{name}": each.elements(0, each.buffer.count) for name, each in contents_of(launch).items()}
    for difference in wrong:
        arrays[f"indices.{difference.name}"] = difference.indices.astype(np.uint64)
        arrays[f"expected.{difference.name}"] = difference.expected.at(difference.indices)
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def _from_template(name: str, values: Mapping[str, object]) -> dict[str, bytes]:
    template = (Path(__file__).with_name("templates") / f"{name}.template").read_text("utf-8")
    return {name: _Script(template).substitute(values).encode()}
