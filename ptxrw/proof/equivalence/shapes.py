"""Whether each thread of A has its twin in B, which a proof that goes thread by thread takes for granted."""

from collections.abc import Iterator

from ptxrw.ir.program import Routine
from ptxrw.proof.equivalence.problem import Problem
from ptxrw.undecided import UndecidedError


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
    ours, theirs = (side.kernel.bounds.required_block for side in problem.sides)
    most = [side.kernel.bounds.most_threads for side in problem.sides]
    if (ours and theirs and ours != theirs) or (ours and most[0] > most[1]) or (theirs and most[1] > most[0]):
        raise UndecidedError("no block suits both kernels, so a launch is needed for each: give --launch twice")
    if theirs and not ours:
        yield f"blocks have the shape {'x'.join(map(str, theirs))}, which only B requires"
    elif most[1] < most[0]:
        yield f"blocks have at most {most[1]} threads, which only B requires"


def _of_clusters(first: Routine, second: Routine) -> Iterator[str]:
    if first.bounds.blocks_are_clusters != second.bounds.blocks_are_clusters:
        raise UndecidedError("only one kernel has .blocksareclusters, so one grid does not mean the same to both")
    if first.bounds.required_cluster != second.bounds.required_cluster:
        raise UndecidedError(
            "the kernels ask for different clusters, so a launch is needed for each: give --launch twice"
        )
    if second.bounds.needs_cluster and not (first.bounds.needs_cluster or first.bounds.required_cluster):
        yield "the launch names a cluster shape, which only B requires"
    ours, theirs = (kernel.bounds.largest_cluster for kernel in (first, second))
    if theirs and (ours is None or theirs < ours):
        yield f"clusters have at most {theirs} blocks, which only B requires"


def _may_notice_less_shared_memory(problem: Problem) -> bool:
    ours, theirs = (side.launch.shared if side.launch else 0 for side in problem.sides)
    texts = [side.program.source.text for side in problem.sides]
    return any("_smem_size" in text for text in texts) or (theirs < ours and ".shared" in texts[1])
