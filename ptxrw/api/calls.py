"""One launch of one kernel, with all that it takes to check it elsewhere."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ptxrw.api.artefacts import BuiltSource
from ptxrw.api.inputs import CubinImage, PtxInput
from ptxrw.api.saved_calls import ASSEMBLER_SUFFIX, LAUNCH_SUFFIX, assembler_beside, assembler_document
from ptxrw.cache import key_of
from ptxrw.errors import InputError, UsageError
from ptxrw.files import read_bytes, write_atomically
from ptxrw.launch import Launch, load_launch, save_launch
from ptxrw.launch.reading import LaunchInput
from ptxrw.launch.writing import with_saved_arrays
from ptxrw.syntax.source import Source
from ptxrw.toolchain.provenance import Provenance

_DIGEST_LENGTH = 12
_LONGEST_NAME = 100


@dataclass(frozen=True)
class KernelCall:
    """A kernel's code and a launch of it. It holds no handle of a GPU or a compiler, so it can be pickled.

    Either `ptx` or `cubin` may be missing. `launch.labels` has the arguments' names, shapes and strides.
    """

    launch: Launch = field(repr=False)
    ptx: str | None = field(default=None, repr=False)
    cubin: bytes | None = field(default=None, repr=False)
    assembler: Provenance = field(default=Provenance(), repr=False)  # the ptxas that made the cubin, and its flags
    name: str = ""  # what reports call the code; by default, the kernel's name

    def __post_init__(self) -> None:
        if self.ptx is None and self.cubin is None:
            raise UsageError("a call needs PTX or a cubin")
        object.__setattr__(self, "name", self.name or self.launch.kernel or "kernel")

    @property
    def source(self) -> Source:
        """The PTX, or else the cubin, as an input of any function. It comes without the launch."""
        if self.ptx is None:
            return CubinImage.from_bytes(f"{self.name}.cubin", self.cubin or b"")
        return BuiltSource(f"{self.name}.ptx", self.ptx, self.assembler)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the call's files, and returns the path of its PTX, or else of its cubin.

        They are named for the kernel and a digest, so no other call's are overwritten. Each is written atomically, and
        the code last, so that a reader of the folder never finds a kernel without its launch.
        """
        stem = Path(folder, f"{re.sub(r'[^A-Za-z0-9_]', '_', self.name)[:_LONGEST_NAME]}-{self._digest()}")
        try:
            stem.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(str(folder), f"cannot be written: {error.strerror}") from error
        save_launch(with_saved_arrays(self.launch, stem.with_name(f"{stem.name}.")), stem.with_suffix(LAUNCH_SUFFIX))
        write_atomically(stem.with_suffix(ASSEMBLER_SUFFIX), json.dumps(assembler_document(self.assembler)).encode())
        if self.cubin is not None:
            write_atomically(stem.with_suffix(".cubin"), self.cubin)
        if self.ptx is not None:
            write_atomically(stem.with_suffix(".ptx"), self.source.to_bytes())
        return stem.with_suffix(".cubin" if self.ptx is None else ".ptx")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a call from the path that `save` has returned."""
        from ptxrw.toolchain.cubins import MAX_CUBIN_BYTES  # slow to import

        ptx, cubin = (Path(path).with_suffix(suffix) for suffix in (".ptx", ".cubin"))
        if Path(path) not in (ptx, cubin):
            raise InputError(str(path), "is not the .ptx or .cubin file of a call")
        text = Source.read(ptx).text if ptx == Path(path) or ptx.is_file() else None
        image = read_bytes(cubin, MAX_CUBIN_BYTES) if cubin == Path(path) or cubin.is_file() else None
        launch = load_launch(ptx.with_suffix(LAUNCH_SUFFIX))
        return cls(launch, text, image, assembler_beside(ptx) or Provenance(), str(ptx.with_suffix("")))

    def _digest(self) -> str:
        from ptxrw.launch.contents import contents_of  # imports numpy

        arrays = (each for each in contents_of(self.launch).values() if each.buffer.holds_array)
        data = (each.buffer.data or each.read(0, each.buffer.size).tobytes() for each in arrays)
        return key_of(self.ptx or "", self.cubin or b"", repr((self.launch, self.assembler)), *data)[:_DIGEST_LENGTH]


Call = KernelCall
"""Its name in `ptxrw`. Inside the package, `Call` is the step of the IR that calls a function."""


def module_of(given: PtxInput | KernelCall) -> PtxInput:
    return given.source if isinstance(given, KernelCall) else given


def launch_for(given: PtxInput | KernelCall, launch: LaunchInput | None) -> LaunchInput | None:
    """A launch that is given takes the place of a call's own."""
    return given.launch if launch is None and isinstance(given, KernelCall) else launch


def launches_of(*given: PtxInput | KernelCall | None) -> list[Launch]:
    """Returns the launches of the calls among the modules. That of a lone call serves the other module too."""
    return [each.launch for each in given if isinstance(each, KernelCall)]


def named_apart(first: PtxInput | KernelCall, second: PtxInput | KernelCall) -> tuple[PtxInput, PtxInput]:
    """Returns the modules of two inputs. Two calls of one kernel get different names, for a report to cite."""
    if isinstance(first, KernelCall) and isinstance(second, KernelCall) and first.name == second.name:
        first, second = replace(first, name=f"{first.name}.A"), replace(second, name=f"{second.name}.B")
    return module_of(first), module_of(second)
