"""The rule `below-floor`."""

from collections.abc import Iterator

from ptxrw.isa.legality.problems import ViolationKind
from ptxrw.rewrite.passes import Diagnosis, ModuleSubject

from ._legality import diagnoses, isa_rule


@isa_rule("below-floor")
def below_floor(subject: ModuleSubject) -> Iterator[Diagnosis]:
    """The module's `.target` or `.version` is too low for something that it uses.

        .version 7.8
        .target sm_89
        cvt.rn.satfinite.e4m3x2.f32 %h1, %f1, %f2;      // on sm_89, this came with PTX 8.1

    A plain target has the features of every lower one. Features of an `a` target, such as sm_90a, exist on that
    target alone. Those of an `f` target exist on the later `f` and `a` targets of its family.
    """
    return diagnoses(subject, ViolationKind.MINIMUM_VERSION)
