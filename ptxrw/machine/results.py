"""The buffers after a run on the CPU, in the form that a run on the GPU gives too."""

from ptxrw.launch import Launch
from ptxrw.launch.contents import contents_of
from ptxrw.launch.results import FinalBuffer, changed_chunks
from ptxrw.machine.grid import Run


def buffers_after(run: Run, launch: Launch) -> dict[str, FinalBuffer]:
    buffers = {}
    for name, initial in contents_of(launch).items():
        memory = run.buffers[name]
        buffers[name] = FinalBuffer(initial, changed_chunks(initial, memory.read, memory.written_ranges))
    return buffers
