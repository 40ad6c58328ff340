"""The results of the wrapper's jobs. They hold plain values only, since they are marshalled into the cache."""

# A result serves every file with the same content, so it names this in the file's place.
ANY_PATH = "<ptx>"


def out_of_time(seconds: float) -> str:
    return f"ptxrw did not finish within {seconds:g} s"


class WrapperOutcome:
    """What the wrapper knows of a module once it is checked."""

    def __init__(
        self,
        *,
        fixed: bytes | None,
        shifts: list[tuple[int, int]],
        record: str,
        is_legal: bool,
        is_complete: bool,
        errors: str,
        warnings: list[str],
    ) -> None:
        self.fixed = fixed  # None where there was nothing to fix
        self.shifts = shifts  # offsets in `fixed` at which the original's lines go on, each with that line's number
        self.record = record  # a JSON object for the log
        self.is_legal = is_legal  # whether ptxas is expected to accept it
        self.is_complete = is_complete  # whether every check could finish
        self.errors = errors  # the diagnostics that fail a strict build: errors and known faults of ptxas
        self.warnings = warnings  # a line for each finding that ptxas will not report itself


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
