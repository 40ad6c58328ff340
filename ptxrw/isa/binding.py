"""From a tree to a Program: names get their declarations, and instructions their forms, reads and writes.

Illegal code binds too. What is wrong with it is for `ptxrw.isa.legality` to say.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from ptxrw.dimensions import WARP_SIZE, Dimensions
from ptxrw.errors import InputError
from ptxrw.ir.program import LaunchBounds
from ptxrw.ir.symbols import Formal, Register, Target, Variable
from ptxrw.isa.forms import Spelling
from ptxrw.isa.matching import Plan, kind_of, plan_for, registers_in
from ptxrw.isa.operands import Group, Operand, PtxCallee, PtxVariable, Unresolved, Vector
from ptxrw.isa.program import PtxOperation, PtxProgram, PtxRoutine, PtxRoutines
from ptxrw.isa.scopes import MAX_NUMBERED_VARIABLES, FunctionStorage, NameScope, Resolver, given, once, variables_of
from ptxrw.syntax import tree
from ptxrw.syntax.deferred import DeferredBody
from ptxrw.syntax.source import Source
from ptxrw.syntax.tokens import TokenError, read_number

MAX_VARIABLES = 2**19  # at module scope, and in each function
_USED_BYTES = re.compile(r'"used_bytes_mask\s+(\w+)\s*"')
# The modules of a build use the same few instructions. The table bounds this, as it holds only plans with a form.
_KNOWN_PLANS: dict[Hashable, Plan] = {}


def bind(module: tree.Module) -> PtxProgram:
    header: dict[str, list[str]] = {}
    variables: dict[str, PtxVariable] = {}
    functions: dict[str, tree.Function] = {}
    callees: dict[str, PtxCallee] = {}
    for statement in module.statements:
        match statement:
            case tree.Directive(name="alias", arguments=(alias, aliasee)) if alias in callees:
                callees[alias] = PtxCallee(aliasee, callees[alias].function)
            case tree.Directive(name="version" | "target" | "address_size"):
                header.setdefault(statement.name, []).extend(statement.arguments)
            case tree.Declaration() if statement.space != "reg":
                _add_variables(statement, variables)
                _limit_variables(len(variables), module.source, statement)
            case tree.Function(name=name):
                callees.setdefault(name, PtxCallee(name, statement))
                if name not in functions or functions[name].body is None:
                    functions[name] = statement
    major, _, minor = header.get("version", ["0.0"])[0].partition(".")
    return PtxProgram(
        module=module,
        version=(int(major), int(minor)),
        target=next((word for word in reversed(header.get("target", [])) if word.startswith(("sm_", "compute_"))), ""),
        address_size=32 if header.get("address_size") == ["32"] else 64,
        variables=variables,
        functions=functions,
        callees=callees,
        kernel_names=tuple(name for name, each in functions.items() if each.kind == "entry" and each.body is not None),
        routines=_Routines(module.source, functions, {**variables, **callees}),
    )


def _add_variables(declaration: tree.Declaration, variables: dict[str, PtxVariable]) -> None:
    """A definition takes the place of an `.extern` declaration."""
    for declarator in declaration.declarators:
        for variable in variables_of(declaration, declarator):
            if variable.name not in variables or variables[variable.name].is_extern:
                variables[variable.name] = variable


def _limit_variables(count: int, source: Source, latest: tree.Declaration) -> None:
    """A few bytes such as `name<60000>` declare very many."""
    if count > MAX_VARIABLES:
        cause = f"this brings the variables in memory past the limit of {MAX_VARIABLES:,}"
        raise InputError(source.path, cause, source.line_of(latest.start))


class _Routines(PtxRoutines):
    def __init__(self, source: Source, functions: Mapping[str, tree.Function], names: Mapping[str, Operand]) -> None:
        self._source = source
        self._definitions = {name: function for name, function in functions.items() if function.body is not None}
        self._names = names
        self._plans: dict[Hashable, Plan] = {}
        self._bound: dict[str, PtxRoutine] = {}

    def __getitem__(self, name: str) -> PtxRoutine:
        if name not in self._bound:
            function = self._definitions[name]
            # Read first: the tracebacks that pyparsing drops would keep a binder on the stack alive.
            statements = function.body.statements if function.body else ()
            routine = _Binder(self._source, self._names, self._plans).routine(function, statements)
            self._bound.setdefault(name, routine)
        return self._bound[name]

    def forget(self, name: str) -> None:
        self._bound.pop(name, None)
        if isinstance(body := self._definitions[name].body, DeferredBody):
            body.forget()

    def __contains__(self, name: object) -> bool:
        return name in self._definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)


class _Binder:
    """Binds one function."""

    def __init__(self, source: Source, names: Mapping[str, Operand], plans: dict[Hashable, Plan]) -> None:
        self._source = source
        self._plans = plans
        self._storage = FunctionStorage()
        self._resolver = Resolver(NameScope(self._storage), names)
        self._operations: list[PtxOperation] = []
        self._location: tree.Directive | None = None
        self._used_bytes: int | None = None  # for the next instruction
        self._is_in_list = False

    def routine(self, function: tree.Function, statements: Sequence[tree.Statement]) -> PtxRoutine:
        results, parameters = self._signature(function.results), self._signature(function.parameters)
        storage = self._storage
        storage.variables.clear()
        self._statements(statements)
        directives = {directive.name: directive for directive in function.directives}  # ptxas heeds the last of a name
        return PtxRoutine(
            function.name,
            function.kind == "entry",
            parameters,
            results,
            tuple(storage.variables),
            tuple(storage.registers),
            tuple(self._operations),
            _launch_bounds(directives),
            may_return="noreturn" not in directives,
            attributes=function.directives,
            function=function,
            declarations=tuple(storage.declarations),
            clashes=tuple(storage.clashes),
        )

    def _signature(self, declarations: Iterable[tree.Declaration]) -> tuple[Formal, ...]:
        scope = self._resolver.scope
        formals: list[Formal] = []
        for declaration in declarations:
            scope.declare(declaration)
            declared = scope.find(declaration.declarators[0].name)
            if isinstance(declared, Variable | Register | Vector):
                formals.append(declared if isinstance(declared, Variable) else registers_in([declared]))
        return tuple(formals)

    def _statements(self, statements: Sequence[tree.Statement]) -> None:
        scope = self._resolver.scope
        labels = self._declare_labels(statements)
        for statement in statements:
            if type(statement) is tree.Instruction:
                self._operations.append(self._operation(statement))
                if self._used_bytes is not None:
                    self._mark_used_bytes(self._operations[-1])
                continue
            match statement:
                case tree.Directive(name="pragma"):
                    self._read_pragma(statement)
                case tree.Directive(name="loc"):
                    self._location = statement
                case tree.Declaration():
                    scope.declare(statement)
                    _limit_variables(len(self._storage.variables), self._source, statement)
                case tree.Label(name=name):
                    scope.add(name, statement, labels[statement.start])
                    if isinstance(target := labels[statement.start](), Target):
                        target.position = len(self._operations)
                case tree.Function(name=name) if statement.kind != "callprototype":
                    scope.add(name, statement, given(PtxCallee(name, statement)))
                case tree.Scope():
                    self._resolver.scope = NameScope(self._storage, scope)
                    self._statements(statement.statements)
                    self._resolver.scope = scope

    def _read_pragma(self, pragma: tree.Directive) -> None:
        for text in pragma.arguments:
            if match := _USED_BYTES.fullmatch(text):
                with suppress(TokenError):
                    number = read_number(match[1])
                    self._used_bytes = number.value if isinstance(number, tree.Integer) else None

    def _mark_used_bytes(self, operation: PtxOperation) -> None:
        """The pragma speaks of the next instruction, and is ignored unless that is a load."""
        if operation.opcode == "ld":
            operation.used_bytes = self._used_bytes
        self._used_bytes = None

    def _declare_labels(self, statements: Sequence[tree.Statement]) -> dict[int, Callable[[], Operand]]:
        """Declares a scope's labels, and returns what each names by its place in the text."""
        labels = {}
        for label, following in pairwise((*statements, None)):
            if type(label) is tree.Label:
                labels[label.start] = self._labelled(label.name, following)
                self._resolver.scope.declare_label(label.name, labels[label.start])
        return labels

    def _labelled(self, name: str, following: tree.Statement | None) -> Callable[[], Operand]:
        match following:
            case tree.Function(kind="callprototype"):
                return given(PtxCallee(name, following))
            case tree.Directive(name="branchtargets" | "calltargets", arguments=members):
                return self._listed(members)
        return given(Target(name))

    def _listed(self, members: Sequence[str]) -> Callable[[], Operand]:
        resolver = self._resolver.within(self._resolver.scope)

        def group() -> Operand:
            if self._is_in_list:  # no list is a member of another, or of itself
                return Unresolved(tree.Name(members[0]))
            self._is_in_list = True
            items = tuple(resolver.operand(tree.Name(name)) for name in _expanded(members))
            self._is_in_list = False
            return Group(items)

        return once(group)

    def _operation(self, instruction: tree.Instruction) -> PtxOperation:
        """Binds one instruction. This is the hot path, so it handles the commonest operands itself."""
        resolver = self._resolver
        known = resolver.scope.resolved
        guard = None if instruction.guard is None else resolver.operand(instruction.guard)
        bound: list[Operand] = []
        kinds = [instruction.spelling, guard and kind_of(guard)]
        for expression in instruction.operands:
            if type(expression) is tree.Name:
                operand = known.get(expression.text) or resolver.name(expression)
            elif type(expression) is tree.Integer:
                operand = expression
            else:
                operand = resolver.operand(expression, in_call=instruction.spelling.startswith("call"))
            bound.append(operand)
            kinds.append(operand.type if type(operand) is Register else kind_of(operand))
        operands, key = tuple(bound), tuple(kinds)
        plan = self._plans.get(key)
        if plan is None:
            plan = _KNOWN_PLANS.get(key) or plan_for(Spelling.of(instruction.spelling), guard, operands)
            self._plans[key] = plan if plan.form is None else _KNOWN_PLANS.setdefault(key, plan)
        reads = plan.reads(operands)
        return PtxOperation(
            len(self._operations),
            guard,
            operands,
            reads if guard is None else reads + registers_in([guard]),
            plan.writes(operands),
            plan.effects,
            plan,
            instruction,
            self._source,
            plan.spelling,
            plan.spelling.opcode,
            plan.form,
            self._location,
        )


def _expanded(members: Iterable[str]) -> Iterator[str]:
    """`case<3>` stands for `case0`, `case1` and `case2`."""
    for member in members:
        prefix, _, count = member.removesuffix(">").partition("<")
        if count:
            yield from (f"{prefix}{number}" for number in range(min(int(count[:9]), MAX_NUMBERED_VARIABLES)))
        else:
            yield member


_REGISTER_FILES, _REGISTERS_IN_FILE = 4, 512  # for each lane
_MOST_REGISTERS = 255


def _launch_bounds(directives: Mapping[str, tree.Directive]) -> LaunchBounds:
    names = ("reqntid", "maxntid", "reqnctapercluster", "maxclusterrank")
    required, largest, cluster, rank = (_shape(directives[name]) if name in directives else None for name in names)
    flags = "explicitcluster" in directives, "blocksareclusters" in directives
    registers = _registers_at_entry(directives, required or largest)
    return LaunchBounds(required, largest, cluster, rank.volume if rank else None, *flags, registers)


def _registers_at_entry(directives: Mapping[str, tree.Directive], block: Dimensions | None) -> int | None:
    """A multiprocessor deals its warps out to four register files."""
    most, blocks = (_shape(directives[name]) if name in directives else None for name in ("maxnreg", "minnctapersm"))
    if most or not (block and blocks):
        return most.volume if most else None
    warps_in_file = -(-blocks.volume * -(-block.volume // WARP_SIZE) // _REGISTER_FILES)
    return min(_REGISTERS_IN_FILE // warps_in_file // 8 * 8, _MOST_REGISTERS)


def _shape(directive: tree.Directive) -> Dimensions | None:
    try:
        numbers = [read_number(argument) for argument in directive.arguments]
    except TokenError:
        return None
    sizes = [number.value for number in numbers if isinstance(number, tree.Integer) and number.value > 0]
    return Dimensions(*sizes) if 1 <= len(sizes) == len(numbers) <= 3 else None
