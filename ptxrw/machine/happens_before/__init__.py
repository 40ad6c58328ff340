"""The happens-before relation of the PTX memory model (its *causality order*), by vector clocks.

Both race checkers use it. Time is the count of instructions that a batch has issued. A thread's clock says, for every
other thread, up to which time that one's accesses happen before its own next access: the thread *knows* of them.

- `clocks` holds the clocks. One has an entry for each thread of its own cluster, and names the releases of other
  clusters that it has acquired. So its size does not grow with the threads of the grid.
- `messages` carries clocks from a release pattern to an acquire pattern, where the scopes of both reach far enough.
- `completions` tracks asynchronous work in flight.
- `tmem_fences` tells which orders on tensor memory lack a `tcgen05.fence`.
- `synchronisation` turns the events of a run into updates of all these.

Every edge that the ISA gives for the run is there, other than those of the order of `fence.sc` itself, which no thread
can count on. So two accesses that are unordered here are unordered by the ISA. There are four edges more, on which
compilers and libraries rely:

- An exit counts as an arrival at a barrier.
- The fence of a release or acquire pattern may be run by another thread than its flag access, with a barrier between
  them. The ISA grants that to `fence.sc` alone.
- A shuffle or a vote passes on what its lanes have acquired, though not their own accesses.
- The bytes that an mbarrier counts are visible to whoever acquires its phase, at any scope.
"""
