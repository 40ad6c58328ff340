"""ptxrw finds hazards in PTX, rewrites them and proves the rewrite.

Each name is imported on first use, and this file imports nothing, so that the ptxas wrapper starts at once.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ptxrw.api.fmt import fmt as fmt
    from ptxrw.errors import InputError as InputError
    from ptxrw.errors import PtxrwError as PtxrwError
    from ptxrw.findings import Finding as Finding
    from ptxrw.findings import Report as Report
    from ptxrw.syntax.source import Source as Source

_HOMES = {
    "Finding": "findings",
    "InputError": "errors",
    "PtxrwError": "errors",
    "Report": "findings",
    "Source": "syntax.source",
    "fmt": "api.fmt",
}

if not TYPE_CHECKING:  # a checker that saw `__getattr__` would accept any misspelt name
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'ptxrw' has no attribute '{name}'")
        from importlib import import_module

        return getattr(import_module(f"ptxrw.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
