"""Whether each thread of A has its twin in B, which a proof that goes thread by thread takes for granted."""

from collections.abc import Iterator

from ptxrw.analysis.launch_facts import declared_shape, most_threads
from ptxrw.errors import UndecidedError
from ptxrw.isa.program import Routine
from ptxrw.proof.equivalence.problem import Problem


def shape_assumptions(problem: Problem) -> Iterator[str]:
    """Raises `UndecidedError` if no launch serves both kernels."""
    first, second = problem.first, problem.second
    if first.program.address_size != second.program.address_size:
        raise UndecidedError("the modules have addresses of different sizes")
    yield from _of_clusters(first.kernel, second.kernel)
    if first.launch and second.launch:
        if first.launch.shared != second.launch.shared and _may_notice_less_shared_memory(problem):
            raise UndecidedError("the launches give different amounts of dynamic shared memory")
        return
    ours, theirs = (declared_shape(side.kernel, "reqntid") for side in problem.sides)
    most = [most_threads(side.kernel) for side in problem.sides]
    if (ours and theirs and ours != theirs) or (ours and most[0] > most[1]) or (theirs and most[1] > most[0]):
        raise UndecidedError("no block suits both kernels, so a launch is needed for each: give --launch twice")
    if theirs and not ours:
        yield f"blocks have the shape {'x'.join(map(str, theirs))}, which only B requires"
    elif most[1] < most[0]:
        yield f"blocks have at most {most[1]} threads, which only B requires"


def _of_clusters(first: Routine, second: Routine) -> Iterator[str]:
    def has(kernel: Routine, name: str) -> bool:
        return kernel.directive(name) is not None

    if has(first, "blocksareclusters") != has(second, "blocksareclusters"):
        raise UndecidedError("only one kernel has .blocksareclusters, so one grid does not mean the same to both")
    if declared_shape(first, "reqnctapercluster") != declared_shape(second, "reqnctapercluster"):
        raise UndecidedError(
            "the kernels ask for different clusters, so a launch is needed for each: give --launch twice"
        )
    if has(second, "explicitcluster") and not (has(first, "explicitcluster") or has(first, "reqnctapercluster")):
        yield "the launch names a cluster shape, which only B requires"
    ours, theirs = (declared_shape(kernel, "maxclusterrank") for kernel in (first, second))
    if theirs and (ours is None or theirs < ours):
        yield f"clusters have at most {theirs[0]} blocks, which only B requires"


def _may_notice_less_shared_memory(problem: Problem) -> bool:
    ours, theirs = (side.launch.shared if side.launch else 0 for side in problem.sides)
    texts = [side.program.source.text for side in problem.sides]
    return any("_smem_size" in text for text in texts) or (theirs < ours and ".shared" in texts[1])
