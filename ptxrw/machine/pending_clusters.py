"""The clusters of a launch that have not started, which those that run may cancel."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxrw.ir.steps import CancelCluster
from ptxrw.machine.context import InstructionContext
from ptxrw.machine.threads import Threads


@dataclass
class PendingClusters:
    batches: Iterator[Threads] = field(default_factory=lambda: iter(()))  # of one cluster each

    def cancel(self, context: InstructionContext, step: CancelCluster) -> bool:
        responses = np.zeros((4, len(context.lanes)), np.int64)
        for response, threads in zip(responses.T, self.batches, strict=False):
            response[:] = (*threads.block_places[:, 0], 1)
        for result, values in zip((*step.first_block, step.succeeds), responses, strict=True):
            context.give(result, values)
        return True
