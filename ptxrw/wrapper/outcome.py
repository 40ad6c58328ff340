"""What the wrapper knows of a module once it is checked."""

# A result serves every file with the same content, so it names this in the file's place.
ANY_PATH = "<ptx>"


class WrapperOutcome:
    """Plain values only, since they go into the cache as they are."""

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
        self.errors = errors  # those that are left, in full
        self.warning = warning  # one line on the errors that ptxas will not report itself
