"""The executor: an interpreter of the IR that runs many threads in lock step, one numpy lane each.

`grid.run_grid` is the way in. A launch is cut into batches of whole clusters. In a batch, the `scheduler` picks the
lanes that are earliest in the control flow, so that divergent lanes reconverge at the first operation they share. The
`batch` then hands each step of that operation to its handler: `transfers` and `copies` for memory, `calls`,
`async_work`, and `sync/` for whatever makes threads wait. A handler sees an `InstructionContext` and nothing of the
scheduler. An `Observer` sees a read-only view of the same.

The machine computes nothing itself. A `Domain` says what a value is: numbers (`concrete`) or terms (`symbolic/`).

A run is one execution that the ISA allows, and `settings.Choices` says which:

- Every operation is run by its own steps, and an opaque one stops the run unless the caller asks for a stand-in.
- Every access is checked against its region first. Regions lie far apart, so a stray access faults.
- The scheduler is fair, and a deadlock is reported only when every thread waits or the whole state has repeated.
  The counters and clocks of a loop that only waits for an mbarrier are no part of that state.
- The result depends on the program, the launch and the choices alone.
"""
