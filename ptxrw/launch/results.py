"""What a run leaves in its buffers. Only the parts that changed are held, so a sparse run of any size stays small."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from ptxrw.errors import UsageError
from ptxrw.launch.contents import Contents
from ptxrw.launch.elements import ElementType
from ptxrw.launch.labels import TensorView, reach
from ptxrw.launch.tensor_maps import MAP_SIZE

CHUNK_SIZE = 2**18
LARGEST_SAVED_WHOLE = 2**28

Chunks: TypeAlias = Mapping[int, NDArray[np.uint8]]
"""Bytes by their offset in a buffer, which is a multiple of `CHUNK_SIZE`."""


@dataclass(frozen=True, eq=False)
class FinalBuffer:
    initial: Contents
    changed: Chunks

    @property
    def type(self) -> ElementType:
        return self.initial.buffer.type

    @property
    def size(self) -> int:
        return self.initial.buffer.size

    def chunk(self, offset: int) -> NDArray[np.unsignedinteger]:
        """The bits of the elements in one chunk."""
        content = self.changed[offset] if offset in self.changed else self.initial.read(offset, offset + CHUNK_SIZE)
        return content.view(self.type.bits_dtype)

    def at(self, indices: NDArray[np.intp]) -> NDArray[np.unsignedinteger]:
        """The bits of the elements at ascending indices."""
        chunk_numbers, within = np.divmod(indices, CHUNK_SIZE // self.type.size)
        numbers, starts = np.unique(chunk_numbers, return_index=True)
        parts = zip(numbers.tolist(), np.split(within, starts)[1:], strict=True)
        found = [self.chunk(number * CHUNK_SIZE)[places] for number, places in parts]
        return np.concatenate([np.empty(0, self.type.bits_dtype), *found])

    def to_array(self) -> NDArray[Any]:
        chunks = [self.chunk(offset) for offset in chunk_offsets(self.size)]
        return np.concatenate([np.empty(0, self.type.bits_dtype), *chunks]).view(self.type.dtype)

    def to_tensor(self, view: TensorView) -> NDArray[Any]:
        whole, span = self.to_array(), reach(view.shape, view.strides)
        if span and (view.start + span.start < 0 or view.start + span.stop > len(whole)):
            raise UsageError(f"{view.name}, with its shape of {view.shape}, does not lie inside its buffer")
        strides = [stride * whole.itemsize for stride in view.strides]
        return np.ndarray(view.shape, whole.dtype, whole, view.start * whole.itemsize, strides)

    def changes(self) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """The indices of the elements whose bits changed, and their new values."""
        indices, values = [np.empty(0, np.intp)], [np.empty(0, self.type.bits_dtype)]
        for offset in sorted(self.changed):
            first, after = offset // self.type.size, self.chunk(offset)
            differing = np.flatnonzero(after != self.initial.elements(first, first + len(after)))
            indices.append(first + differing)
            values.append(after[differing])
        return np.concatenate(indices), np.concatenate(values).view(self.type.dtype)

    def where_changed_in(self, other: "FinalBuffer") -> "FinalBuffer":
        """Returns this buffer, with its initial elements wherever the other one has not changed."""
        chunks = {}
        for offset in other.changed:
            initial = self.initial.read(offset, offset + CHUNK_SIZE).view(self.type.bits_dtype)
            chunks[offset] = np.where(other.chunk(offset) != initial, self.chunk(offset), initial).view(np.uint8)
        return FinalBuffer(self.initial, chunks)


def chunk_offsets(size: int) -> range:
    return range(0, size, CHUNK_SIZE)


def changed_chunks(
    initial: Contents, read: Callable[[int, int], NDArray[np.uint8]], written: Iterable[range]
) -> Chunks:
    """Reads back, from start to stop, the chunks that `written` touches, and keeps those that changed.

    The tensor maps that the launch puts in a buffer are no part of a result: each device has its own encoding.
    """
    size, maps_end = initial.buffer.size, len(initial.buffer.maps) * MAP_SIZE

    def chunk_at(offset: int) -> NDArray[np.uint8]:
        chunk = read(offset, min(offset + CHUNK_SIZE, size))
        if offset < maps_end:
            chunk[: maps_end - offset] = initial.read(offset, min(maps_end, offset + CHUNK_SIZE))
        return chunk

    offsets = {
        offset
        for span in written
        for offset in range(span.start - span.start % CHUNK_SIZE, min(span.stop, size), CHUNK_SIZE)
    }
    chunks = ((offset, chunk_at(offset)) for offset in sorted(offsets))
    return {
        offset: chunk
        for offset, chunk in chunks
        if not np.array_equal(chunk, initial.read(offset, offset + CHUNK_SIZE))
    }


def to_npz(buffers: Mapping[str, FinalBuffer]) -> bytes:
    """An `.npz` archive with an array for each buffer; for a huge one, `NAME.index` and `NAME.value` of its changes."""
    archive = io.BytesIO()
    # `np.savez` takes the names as keywords, and a global may be called `file`.
    with ZipFile(archive, "w") as members:
        for name, buffer in buffers.items():
            if buffer.size <= LARGEST_SAVED_WHOLE:
                arrays = {name: buffer.to_array()}
            else:
                arrays = dict(zip((f"{name}.index", f"{name}.value"), buffer.changes(), strict=True))
            for key, array in arrays.items():
                with members.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    return archive.getvalue()
