"""What the wrapper needs of the configuration. Even reading TOML would take longer than a repeat call may."""


class WrapperSettings:
    """Plain values only, since they go into the cache as they are."""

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
