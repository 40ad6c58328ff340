"""The folder that a reduction leaves, ready to attach to a bug report."""

import io
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptxrw.errors import InputError
from ptxrw.files import write_atomically
from ptxrw.launch import Argument, Buffer, Launch, Struct, save_launch
from ptxrw.launch.contents import Contents
from ptxrw.launch.model import argument_name
from ptxrw.reduction.conditions import Reproduction
from ptxrw.reduction.specimen import Specimen
from ptxrw.toolchain.ptxas import as_ascii

PTX_FILE = "reduced.ptx"
LAUNCH_FILE = "launch.json"
REPORT_FILE = "report.md"
_FILES_OF_SCRIPTS = ("reproduce.sh", "reproduce.py", "buffers.npz", "dirt.ptx", "confined.ptx")
_OWN_FILES = (PTX_FILE, LAUNCH_FILE, "launch-*.npy", REPORT_FILE, *_FILES_OF_SCRIPTS)


class Folder:
    """Refuses a path where it would overwrite an input, or files that no earlier reduction wrote."""

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        self.path = path
        self._written: Specimen | None = None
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

    def keep(self, specimen: Specimen) -> None:
        """Makes it the best so far. What was written about another one goes."""
        if specimen is self._written:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for stale in set(self._own_files()) - write_specimen(specimen, self.path):
                stale.unlink()
        except OSError as error:
            raise InputError(str(self.path), f"cannot be written: {error.strerror}") from error
        self._written = specimen

    def finish(self, specimen: Specimen, evidence: Reproduction) -> list[Path]:
        """Adds the report and its script, and lists all the files."""
        self.keep(specimen)
        for name, content in {**evidence.files(), REPORT_FILE: _report(specimen, evidence).encode()}.items():
            write_atomically(self.path / name, content)
        return self._own_files()


def write_specimen(specimen: Specimen, folder: Path) -> set[Path]:
    """Writes the module, the launch and the launch's data files, and names them."""
    write_atomically(folder / PTX_FILE, as_ascii(specimen.text))
    if specimen.launch is None:
        return {folder / PTX_FILE}
    launch = _with_local_files(specimen.launch, folder)
    save_launch(launch, folder / LAUNCH_FILE)
    return {folder / PTX_FILE, folder / LAUNCH_FILE, *data_files(launch)}


def data_files(launch: Launch) -> list[Path]:
    return [buffer.file for buffer in launch.buffers.values() if buffer.file is not None]


def _with_local_files(launch: Launch, folder: Path) -> Launch:
    def local(argument: Argument, name: str) -> Argument:
        if isinstance(argument, Struct):
            fields = enumerate(argument.fields)
            return Struct(
                tuple(copied(each, f"{name}.{at}") if isinstance(each, Buffer) else each for at, each in fields)
            )
        return copied(argument, name) if isinstance(argument, Buffer) else argument

    def copied(buffer: Buffer, name: str) -> Buffer:
        if buffer.file is None:
            return buffer
        content, file = io.BytesIO(), folder / f"launch-{name}.npy"
        np.save(content, Contents(name, buffer).elements(0, buffer.count))
        write_atomically(file, content.getvalue())
        return replace(buffer, file=file)

    return replace(
        launch,
        args=tuple(local(argument, argument_name(position)) for position, argument in enumerate(launch.args)),
        globals={name: local(value, name) for name, value in launch.globals.items()},
    )


def _report(specimen: Specimen, evidence: Reproduction) -> str:
    subject = f"The module is `{PTX_FILE}`" + (f", and its launch is `{LAUNCH_FILE}`." if specimen.launch else ".")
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
