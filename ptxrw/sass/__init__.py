"""The front end for machine code (SASS). `binding.read_cubin` turns a cubin into an `ir.Program`.

`elf` reads the cubin's data, and `disassembly` has nvdisasm spell its instructions. Each instruction is matched to an
entry of the `table`, whose meaning records steps with a `builder`. What the operation reads, writes and does is worked
out from those steps, so an entry cannot disagree with itself.

The model of the machine:

- Every register has 32 bits or one, and starts undefined. Each thread has its own copy of the uniform registers.
- An operand in a constant bank becomes what lies there: a parameter, a variable, or a value of the driver's (`banks`).
- Shared memory lies at the addresses that ptxas chose. Local memory is one variable, the stack.
- Each call has its own copy of the function, so a kernel is one routine whose control flow is all jumps (`inlining`).
- An instruction takes effect before the next begins. The bits that schedule it are not read.

An instruction whose opcode, modifiers or operands fit no entry is opaque, and nothing is claimed through it.
"""
