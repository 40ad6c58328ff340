"""The rule `illegal-address`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("illegal-address")
def illegal_address(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """An address does not suit the state space of its instruction.

        ld.global.u32 %r1, [tile];              // `tile` is declared .shared
        mbarrier.arrive.b64 %rd1, [%r1];        // a generic address has 64 bits: write .shared
        st.param.u32 [count], %r1;              // a function's own parameters are read-only

    For a 32-bit generic or global address, ptxas itself says only that 32-bit programs are not supported.
    """
    return diagnoses(subject, ViolationKind.ADDRESS)
