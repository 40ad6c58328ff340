"""One finding as text: its lines with markers under them, the kernel's source line, the cause and the fix."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import islice

from click import style

from ptxrw.api.printing.escaping import inert
from ptxrw.api.printing.places import ReportedLocation, in_ptx, in_source, other_frames, other_sources, text_at
from ptxrw.findings import Citation, Finding, Fix, Severity
from ptxrw.wording import counted

PROSE_WIDTH = 110
_CODE_WIDTH = 140
_LEAD_IN = 20  # how much of a clipped line is shown before the statement
_PROSE_LIMIT = 2000
_MOST_DIFF_LINES = 60
_MOST_RELATED = 12
_TAB = 4

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_SENTENCE_END = re.compile(r"(?<=\w)\. (?=[A-Z`%])|\n")
_QUOTED_CODE = re.compile("`[^`]{,80}`")
_GLUE = "\N{NO-BREAK SPACE}"
_STATEMENT = re.compile(r"[^;]*;?")


def diagnostic(finding: Finding) -> Iterator[str]:
    headline, *cause = _SENTENCE_END.split(finding.message, maxsplit=1)
    margin = " " * len(str(max(finding.line, *(related.line for related in finding.related), 0)))
    kind = style(f"{finding.severity}[{inert(finding.rule)}]", fg=_COLOURS[finding.severity], bold=True)
    yield kind + style(f": {clipped(headline, _PROSE_LIMIT)}", bold=True)
    function = f", in {clipped(finding.function, 80)}" if finding.function else ""
    yield f"{margin}{_frame('-->')} {inert(str(in_ptx(finding)))}{function}"
    yield from _snippet(finding, margin)
    if (origin := in_source(finding)) is not None:
        yield from _source(f"{margin} {_frame('=')} {style('source', bold=True)}:", origin, finding.path, margin)
    for role, place in islice(other_sources(finding), _MOST_RELATED):
        yield from _source(f"{margin}     {role}", place, finding.path, margin)
    for text in cause:
        yield from _remark(margin, "cause", text)
    if finding.fix is not None:
        yield from _fix(finding.fix, margin)


def cited_sources(citations: Sequence[Citation]) -> Iterator[str]:
    """The source lines of a difference. One that has several roles is shown once."""
    roles: dict[ReportedLocation, list[Citation]] = {}
    for citation in citations:
        if (place := in_source(citation)) is not None:
            roles.setdefault(place, []).append(citation)
    for place, cited in roles.items():
        named = ", ".join(f"{each.side}'s {each.role}" for each in cited)
        yield from _source(f"  - source of {named}:", place, cited[0].path)
        for role, frame in islice(other_frames(cited[0]), _MOST_RELATED):
            yield from _source(f"     {role}", frame, cited[0].path)


def _source(lead: str, place: ReportedLocation, module: str, margin: str = "") -> Iterator[str]:
    yield f"{lead} {clipped(str(place), _PROSE_LIMIT)}"
    if text := text_at(place, module):
        yield f"{margin}       {clipped(text)}"


def clipped(text: str, width: int = _CODE_WIDTH) -> str:
    """Shortens a user's text, and makes it safe to print."""
    return inert(text if len(text) <= width else f"{text[: width - 3]}...").expandtabs(_TAB)


def wrapped(text: str, first: str, later: str) -> list[str]:
    paragraph = clipped(" ".join(clipped(word, PROSE_WIDTH) for word in text.split()), _PROSE_LIMIT)
    glued = _QUOTED_CODE.sub(lambda code: code[0].replace(" ", _GLUE), paragraph)
    lines = textwrap.wrap(glued, PROSE_WIDTH - len(later), break_long_words=False, break_on_hyphens=False) or [""]
    return [(later if number else first) + line.replace(_GLUE, " ") for number, line in enumerate(lines)]


def _frame(text: str) -> str:
    return style(text, fg="blue", bold=True)


def _remark(margin: str, label: str, text: str) -> list[str]:
    return wrapped(text, f"{margin} {_frame('=')} {style(label, bold=True)}: ", f"{margin}     ")


def _snippet(finding: Finding, margin: str) -> Iterator[str]:
    bar = f"{margin} {_frame('|')}"
    shown = finding.related[:_MOST_RELATED]
    excerpts = {related.line: related.excerpt for related in shown} | {finding.line: finding.excerpt}
    yield bar
    for previous, line in zip([None, *sorted(excerpts)], sorted(excerpts), strict=False):
        if previous is not None and line > previous + 1:
            yield _frame("...")
        code, indent, length = _marked(excerpts[line], finding.column if line == finding.line else 1)
        yield f"{_frame(f'{line:>{len(margin)}} |')} {code}"
        if line == finding.line:
            yield f"{bar} {indent}{style('^' * length, fg=_COLOURS[finding.severity], bold=True)}"
        for message in (related.message for related in shown if related.line == line):
            marker = "" if line == finding.line else "-" * length + " "
            yield f"{bar} {indent}{_frame(marker + clipped(message, _PROSE_LIMIT))}"
    if left_out := len(finding.related) - len(shown):
        yield f"{bar} and {counted(left_out, 'more line')}"
    yield bar


def _marked(excerpt: str, column: int) -> tuple[str, str, int]:
    """The line as it is shown, and the indentation and length of a marker for the statement at `column`."""
    if column > len(excerpt):  # the excerpt of a huge line ends before the statement
        return clipped(excerpt.strip()), "", 1
    before, statement = excerpt[: column - 1].lstrip(), excerpt[column - 1 :].strip()
    if len(before) > _CODE_WIDTH // 2:
        before = f"...{before[-_LEAD_IN:]}"
    before = clipped(before.replace("\t", " "))
    rest = clipped(statement.replace("\t", " "), _CODE_WIDTH - len(before))
    marked = _STATEMENT.match(rest.partition("//")[0].rstrip())
    return before + rest, " " * len(before), max(1, marked.end() if marked else 0)


def _fix(fix: Fix, margin: str) -> Iterator[str]:
    label = "fix, proved" if fix.proved else "fix, NOT proved" if fix.safe else "unsafe fix"
    yield from _remark(margin, label, fix.description)
    lines = fix.diff.removesuffix("\n").split("\n")
    hunks = lines[2:] if lines[0].startswith("---") else lines
    for line in hunks[:_MOST_DIFF_LINES]:
        yield f"{margin}     {style(clipped(line.rstrip()), fg=_DIFF_COLOURS.get(line[:1]))}".rstrip()
    if len(hunks) > _MOST_DIFF_LINES:
        yield f"{margin}     and {counted(len(hunks) - _MOST_DIFF_LINES, 'more line')}; `ptxrw fix --diff` shows all"
    yield from _remark(margin, "proof" if fix.proved else "note", fix.evidence)
