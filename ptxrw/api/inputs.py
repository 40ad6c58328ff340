"""From what a caller has in hand to the text of PTX modules."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from ptxrw.api.saved_calls import cubins_of_calls
from ptxrw.api.triton_cache import with_cache_entry
from ptxrw.errors import InputError
from ptxrw.project import HOW_TO_TRUST, TRUSTED, is_escaping_link, lies_in, project_of, suffix_of
from ptxrw.syntax.source import Source
from ptxrw.undecided import Undecided

PtxInput: TypeAlias = str | os.PathLike[str] | Source
"""A path, a `Source`, or PTX itself: a string with a line break in it is text, and any other is a path."""

_ELF, _ARCHIVE, _FAT_BINARY = b"\x7fELF", b"!<arch>\n", b"\x50\xed\x55\xba"
_ELF_MACHINE, _CUDA_MACHINE = slice(18, 20), b"\xbe\x00"
_WAYS_WITH_A_CUBIN = "`nvcc -ptx` makes the PTX, and `ptxrw run` and `ptxrw verify` take a cubin"


class CubinImage(Source):
    """A cubin that lies in no file, as that of a `Call`. `to_bytes` gives it."""

    def __str__(self) -> str:
        return self.path


def as_source(ptx: PtxInput, target: str | None = None, nvcc_flags: Sequence[str] = ()) -> Source:
    """The one module of an input. `target` and `nvcc_flags` are for inputs that have to be compiled."""
    source, *others = islice(modules_of(ptx, target, nvcc_flags), 2)
    if others:
        hint = "`ptxrw lint` checks them all, and `cuobjdump -xptx all` takes them out"
        raise InputError(str(ptx), f"holds several PTX modules; {hint}", 1)
    return source


def modules_of(
    ptx: PtxInput,
    target: str | None = None,
    nvcc_flags: Sequence[str] = (),
    on_gap: Callable[[Undecided], None] = lambda _: None,
) -> Iterator[Source]:
    """Yields the modules, at least one, of PTX, CUDA source, Triton IR, or a library, object or fat binary.

    `on_gap` is told of a binary's device code that has no PTX.
    """
    given = path_or_source(ptx)
    if isinstance(given, CubinImage):
        raise InputError(given.path, f"is a cubin, which holds machine code and no PTX; {_WAYS_WITH_A_CUBIN}")
    if isinstance(given, Source):
        yield given
        return
    is_disguised = is_escaping_link(given) and suffix_of(given) != given.suffix
    try:
        if not is_ptx_text(given):
            yield from _converted(given, target, nvcc_flags, on_gap)
            return
        source = Source.read(given)
        if is_disguised:
            from ptxrw.syntax.parser import parse_outline  # slow to import

            parse_outline(source)
        yield with_cache_entry(source)
    except InputError:
        if not is_disguised:
            raise
        # A pattern such as `*.ptx` names a pull request's links too, and the cause would quote the file behind one.
        cause = f"is a link out of the project, to no valid input; to see why, list its folder in {TRUSTED}"
        raise InputError(str(given), cause) from None


def path_or_source(ptx: PtxInput) -> Path | Source:
    if isinstance(ptx, Source):
        return ptx
    return Source("<text>", ptx) if isinstance(ptx, str) and "\n" in ptx else Path(ptx)


def is_ptx_text(path: Path) -> bool:
    """Whether the file is read as it is, rather than compiled or unpacked."""
    return path.suffix not in (".cu", ".ttir") and not _header(path).startswith((_ELF, _ARCHIVE, _FAT_BINARY))


def cubin_path(ptx: PtxInput) -> Path | CubinImage | None:
    """Returns what `load_cubin` takes for an input that is a cubin, even one that is cut short."""
    if isinstance(ptx, CubinImage):
        return ptx
    if isinstance(path := path_or_source(ptx), Source) or not (header := _header(path)).startswith(_ELF):
        return None
    return path if header[_ELF_MACHINE] == _CUDA_MACHINE or path.suffix == ".cubin" else None


def _converted(
    path: Path, target: str | None, nvcc_flags: Sequence[str], on_gap: Callable[[Undecided], None]
) -> Iterator[Source]:
    from ptxrw.api.binaries import extract_ptx
    from ptxrw.api.conversion import compile_cuda, lower_ttir

    header = _header(path)
    if path.suffix == ".cu":
        Source.read(path)  # a file that is missing gets our message, not the preprocessor's
        yield compile_cuda(path, target, nvcc_flags)
    elif path.suffix == ".ttir":
        yield lower_ttir(path, target)
    elif header.startswith(_ELF) and header[_ELF_MACHINE] == _CUDA_MACHINE:
        raise InputError(str(path), f"is a cubin, which holds machine code and no PTX; {_WAYS_WITH_A_CUBIN}", 1)
    else:
        yield from extract_ptx(path, on_gap)


def _header(path: Path) -> bytes:
    with suppress(OSError):  # reading the file will say what is wrong with it
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(_ELF_MACHINE.stop)
    return b""


def expand_folders(
    inputs: Sequence[PtxInput], exclude: Sequence[str] = (), *, for_writing: bool = False, with_calls: bool = False
) -> tuple[list[Path | Source], list[InputError]]:
    """The inputs with each folder replaced by the `.ptx` files under it, and what could not be used.

    A link in a folder is not followed out of the project, nor for writing out of the folder.
    `with_calls` adds the cubin of each saved call that has no PTX.
    """
    files: list[Path | Source] = []
    errors: list[InputError] = []
    for given in map(path_or_source, inputs):
        if for_writing and isinstance(given, Path) and any(map(is_escaping_link, (given, *given.parents))):
            errors.append(InputError(str(given), f"lies behind a link that leads out of the project; {HOW_TO_TRUST}"))
        elif isinstance(given, Source) or not os.path.isdir(given):  # noqa: PTH112 - Path.is_dir can raise
            files.append(given)
        elif found := list(_ptx_files_under(given, exclude, errors, with_calls)):
            bounds = [str(given)] if for_writing else [str(given), project_of()]
            escaping = {path for path in found if os.path.islink(path) and not lies_in(path, *bounds)}  # noqa: PTH114
            errors += (
                InputError(str(path), f"is a link that leads out of {given}; {HOW_TO_TRUST}") for path in escaping
            )
            files += (path for path in found if path not in escaping)
        else:
            errors.append(InputError(str(given), "is a folder with no .ptx file in it"))
    return list(dict.fromkeys(files)), errors


def _ptx_files_under(top: Path, exclude: Sequence[str], errors: list[InputError], with_calls: bool) -> Iterator[Path]:
    """Finds `.ptx` files only, since compilers keep other stages of the same kernel beside its PTX."""

    def note(error: OSError) -> None:
        errors.append(InputError(error.filename, f"cannot be read: {error.strerror}"))

    def is_wanted(path: Path) -> bool:
        return path.name != ".git" and not any(_matches(path, pattern) for pattern in exclude)

    for folder, subfolders, names in os.walk(top, onerror=note):
        if "pyvenv.cfg" in names and Path(folder) != top:
            subfolders.clear()
        subfolders[:] = sorted(name for name in subfolders if is_wanted(Path(folder, name)))
        cubins = cubins_of_calls(names) if with_calls else set()
        paths = (Path(folder, name) for name in sorted(names) if name.lower().endswith(".ptx") or name in cubins)
        yield from (path for path in paths if is_wanted(path) and not path.is_fifo())


def is_excluded(path: Path, patterns: Sequence[str]) -> bool:
    """Whether a search of the working folder would skip this file, or a folder on the way to it."""
    relative = Path(os.path.relpath(path))
    return any(_matches(each, pattern) for each in (relative, *relative.parents[:-1]) for pattern in patterns)


def _matches(path: Path, pattern: str) -> bool:
    """A pattern with no slash is a name at any depth. Any other is a path, in which `*` also crosses folders."""
    if "/" not in pattern.rstrip("/"):
        return fnmatchcase(path.name, pattern.rstrip("/"))
    return fnmatchcase(os.path.realpath(path), os.path.realpath(pattern))
