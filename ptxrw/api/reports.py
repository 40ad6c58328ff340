"""The reports that the functions return. Each prints as the command line prints it, and as HTML in a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, fields, replace
from typing import Self

from ptxrw.errors import InputError
from ptxrw.findings import Category, Finding, Report, Severity
from ptxrw.records import record
from ptxrw.wording import counted

_PAGE = '<pre style="white-space: pre-wrap; line-height: normal">{code}</pre>'


class PrintableReport(Report):
    __slots__ = ()

    @classmethod
    def of(cls, report: Report, *subjects: str) -> Self:
        return replace(cls(**{each.name: getattr(report, each.name) for each in fields(Report)}), subjects=subjects)

    def lines(self, shown: Sequence[Finding]) -> Iterator[str]:
        """Yields the text with those findings, in the styles of a terminal."""
        raise NotImplementedError

    def __str__(self) -> str:
        from click import unstyle

        return unstyle(self._styled())

    def _repr_html_(self) -> str:
        from io import StringIO

        from rich.console import Console
        from rich.text import Text

        console = Console(file=StringIO(), record=True, force_jupyter=False, soft_wrap=True)
        console.print(Text.from_ansi(self._styled()))
        return console.export_html(code_format=_PAGE, inline_styles=True)

    def _styled(self) -> str:
        shown = [
            each for each in self.findings if each.severity is not Severity.NOTE or each.category is Category.CLEANUP
        ]
        return "\n".join(self.lines(shown))


class ModuleReport(PrintableReport):
    """The report on one module."""

    __slots__ = ()

    def lines(self, shown: Sequence[Finding]) -> Iterator[str]:
        from ptxrw.api.printing.text import module_text  # imports click

        return module_text(self, shown, self.subjects[0])


class ComparisonReport(PrintableReport):
    """The report on whether a second module is equivalent to a first."""

    __slots__ = ()

    def lines(self, shown: Sequence[Finding]) -> Iterator[str]:
        from ptxrw.api.printing.text import comparison_text

        return comparison_text(self, shown, self.subjects[0], self.subjects[1])


@record
class LintReport(PrintableReport):
    """The report on any number of modules. With no finding, an input that could not be used makes it `unknown`."""

    modules: tuple[str, ...] = ()  # those that were checked
    duplicates: Mapping[str, str] = field(default_factory=dict)  # each of the others, and the module that it equals
    errors: tuple[InputError, ...] = ()
    baselined: int = 0  # how many errors and warnings the baseline hid
    launched: tuple[str, ...] = ()  # the modules that were checked under the launch that lies beside them

    def lines(self, shown: Sequence[Finding]) -> Iterator[str]:
        from ptxrw.api.printing.text import lint_text

        asides = [
            (len(self.launched), f"{counted(len(self.launched), 'saved launch', 'saved launches')} used"),
            (len(self.duplicates), f"{counted(len(self.duplicates), 'duplicate')} folded"),
            (self.baselined, f"{counted(self.baselined, 'finding')} in the baseline"),
            (len(self.errors), f"{counted(len(self.errors), 'input')} could not be checked"),
        ]
        return lint_text(self, shown, self.modules, [text for count, text in asides if count])
