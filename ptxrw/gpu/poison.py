"""Fills every register and all shared memory with a poison value.

A kernel that uses an undefined value gets what the previous kernel left. On an idle GPU that is mostly zero, which
hides the fault.
"""

from ptxrw.gpu.driver import Driver, LaunchShape
from ptxrw.launch import Dimensions

# A block of 256 threads with 255 registers each takes a processor's whole register file.
_THREADS = 256
_LIVE_VALUES = 248
_BLOCKS_PER_PROCESSOR = 4


def poison_kernel() -> str:
    """Returns PTX that keeps all its values live at once: volatile loads cannot be merged or cross the barrier."""
    loads = "\n".join(f"ld.volatile.shared.b32 %value{index}, [memory];" for index in range(_LIVE_VALUES))
    stores = "\n".join(f"st.volatile.shared.b32 [memory], %value{index};" for index in range(_LIVE_VALUES))
    return f"""
.version 6.0
.target sm_50
.address_size 64
.extern .shared .align 4 .b8 memory[];
.visible .entry poison(.param .b32 word) .maxntid {_THREADS} .minnctapersm 1
{{
.reg .pred %more;
.reg .b32 %word, %at, %start, %end, %thread, %value<{_LIVE_VALUES}>;
ld.param.b32 %word, [word];
mov.u32 %start, memory;
mov.u32 %end, %dynamic_smem_size;
add.u32 %end, %end, %start;
mov.u32 %thread, %tid.x;
mad.lo.u32 %at, %thread, 4, %start;
fill:
st.volatile.shared.b32 [%at], %word;
add.u32 %at, %at, {4 * _THREADS};
setp.lt.u32 %more, %at, %end;
@%more bra fill;
bar.sync 0;
{loads}
bar.sync 0;
{stores}
ret;
}}
"""


class Poisoner:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._kernel = driver.kernel(driver.load(poison_kernel().encode(), 3), "poison")

    def fill(self, word: int) -> None:
        device = self._driver.device
        grid = Dimensions(device.processors * _BLOCKS_PER_PROCESSOR)
        shape = LaunchShape(grid, Dimensions(_THREADS), device.shared_limit)
        self._driver.launch(self._kernel, shape, [word.to_bytes(4, "little")])
