"""ptxrw finds hazards in PTX, rewrites them and proves the rewrite.

Each name but the version is imported on first use, so that the ptxas wrapper starts at once.
"""

from ptxrw.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ptxrw.api.baseline import Baseline as Baseline
    from ptxrw.api.build_session import BuildSession as BuildSession
    from ptxrw.api.build_session import BuildSummary as BuildSummary
    from ptxrw.api.calls import Call as Call
    from ptxrw.api.capture import capture as capture
    from ptxrw.api.capture import tensor_descriptor as tensor_descriptor
    from ptxrw.api.config import Config as Config
    from ptxrw.api.config import find_config as find_config
    from ptxrw.api.config import load_config as load_config
    from ptxrw.api.configs import ConfigsReport as ConfigsReport
    from ptxrw.api.configs import compare_configs as compare_configs
    from ptxrw.api.confirm import confirm as confirm
    from ptxrw.api.element_history import ElementHistory as ElementHistory
    from ptxrw.api.equivalence import compare as compare
    from ptxrw.api.exec import Build as Build
    from ptxrw.api.exec import prepare_build as prepare_build
    from ptxrw.api.fix import fix as fix
    from ptxrw.api.fix_on_gpu import try_fix_on_gpu as try_fix_on_gpu
    from ptxrw.api.fmt import fmt as fmt
    from ptxrw.api.graph import graph as graph
    from ptxrw.api.inputs import as_source as as_source
    from ptxrw.api.lint import lint as lint
    from ptxrw.api.prove import ProofReport as ProofReport
    from ptxrw.api.prove import prove as prove
    from ptxrw.api.reduce import Reduction as Reduction
    from ptxrw.api.reduce import reduce as reduce
    from ptxrw.api.reports import LintReport as LintReport
    from ptxrw.api.rules import explain as explain
    from ptxrw.api.rules import rules as rules
    from ptxrw.api.run import RunError as RunError
    from ptxrw.api.run import RunResult as RunResult
    from ptxrw.api.run import run as run
    from ptxrw.api.verify import verify as verify
    from ptxrw.api.why import why as why
    from ptxrw.cache import Store as Store
    from ptxrw.confirmation.confirmation import Confirmation as Confirmation
    from ptxrw.confirmation.verdicts import Blame as Blame
    from ptxrw.errors import InputError as InputError
    from ptxrw.errors import InternalError as InternalError
    from ptxrw.errors import PtxrwError as PtxrwError
    from ptxrw.errors import UnavailableError as UnavailableError
    from ptxrw.errors import UsageError as UsageError
    from ptxrw.findings import Category as Category
    from ptxrw.findings import Counterexample as Counterexample
    from ptxrw.findings import Finding as Finding
    from ptxrw.findings import Fix as Fix
    from ptxrw.findings import Report as Report
    from ptxrw.findings import Severity as Severity
    from ptxrw.findings import Verdict as Verdict
    from ptxrw.launch import Launch as Launch
    from ptxrw.launch import load_launch as load_launch
    from ptxrw.launch.comparison import Tolerance as Tolerance
    from ptxrw.limits import limited as limited
    from ptxrw.rewrite.options import Options as Options
    from ptxrw.rewrite.repair import Repair as Repair
    from ptxrw.syntax.source import Source as Source
    from ptxrw.toolchain import Release as Release
    from ptxrw.undecided import UndecidedError as UndecidedError

_HOMES = {
    "Baseline": "api.baseline",
    "BuildSession": "api.build_session",
    "BuildSummary": "api.build_session",
    "Call": "api.calls",
    "capture": "api.capture",
    "tensor_descriptor": "api.capture",
    "compare_configs": "api.configs",
    "ConfigsReport": "api.configs",
    "Config": "api.config",
    "find_config": "api.config",
    "load_config": "api.config",
    "confirm": "api.confirm",
    "compare": "api.equivalence",
    "Build": "api.exec",
    "prepare_build": "api.exec",
    "fix": "api.fix",
    "try_fix_on_gpu": "api.fix_on_gpu",
    "fmt": "api.fmt",
    "graph": "api.graph",
    "as_source": "api.inputs",
    "LintReport": "api.reports",
    "lint": "api.lint",
    "ProofReport": "api.prove",
    "prove": "api.prove",
    "Reduction": "api.reduce",
    "reduce": "api.reduce",
    "explain": "api.rules",
    "rules": "api.rules",
    "RunError": "api.run",
    "RunResult": "api.run",
    "run": "api.run",
    "verify": "api.verify",
    "why": "api.why",
    "ElementHistory": "api.element_history",
    "Store": "cache",
    "InputError": "errors",
    "InternalError": "errors",
    "PtxrwError": "errors",
    "UnavailableError": "errors",
    "UndecidedError": "undecided",
    "UsageError": "errors",
    "Category": "findings",
    "Counterexample": "findings",
    "Finding": "findings",
    "Fix": "findings",
    "Report": "findings",
    "Severity": "findings",
    "Verdict": "findings",
    "Confirmation": "confirmation.confirmation",
    "Blame": "confirmation.verdicts",
    "Tolerance": "launch.comparison",
    "Launch": "launch",
    "load_launch": "launch",
    "limited": "limits",
    "Options": "rewrite.options",
    "Repair": "rewrite.repair",
    "Source": "syntax.source",
    "Release": "toolchain",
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
