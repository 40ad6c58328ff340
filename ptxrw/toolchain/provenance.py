"""What an artefact tells of how its PTX was assembled."""

from ptxrw.records import record
from ptxrw.toolchain.flags import PtxasFlags
from ptxrw.toolchain.release import Release


@record
class Provenance:
    """The ptxas, architectures and flags of a module's machine code. Each is empty where the artefact is silent."""

    release: Release | None = None
    archs: tuple[str, ...] = ()
    flags: PtxasFlags = PtxasFlags()
