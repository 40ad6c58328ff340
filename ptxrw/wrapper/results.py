"""The results of the wrapper's jobs. They hold plain values only, since they are marshalled into the cache."""

# A result serves every file with the same content, so it names this in the file's place.
ANY_PATH = "<ptx>"


class WrapperOutcome:
    """What the wrapper knows of a module once it is checked."""

    def __init__(
        self,
        *,
        fixed: bytes | None,
        shifts: list[tuple[int, int]],
        record: str,
        is_legal: bool,
        errors: str,
        warning: str,
    ) -> None:
        self.fixed = fixed  # None where there was nothing to fix
        self.shifts = shifts  # offsets in `fixed` at which the original's lines go on, each with that line's number
        self.record = record  # a JSON object for the log
        self.is_legal = is_legal  # whether ptxas is expected to accept it
        self.errors = errors  # the errors that are left, in full
        self.warning = warning  # one line on the errors that ptxas will not report itself


class WrapperSettings:
    """What the wrapper needs of the configuration. Even reading TOML would take longer than a repeat call may."""

    def __init__(
        self,
        *,
        path: str | None = None,
        options: str = "",
        rule_files: tuple[str, ...] = (),
        timeout: float | None = None,
        cache: bool = True,
    ) -> None:
        self.path = path
        self.options = options  # as text, for keys
        self.rule_files = rule_files
        self.timeout = timeout
        self.cache = cache
