"""The error that a person can act on."""


class UserError(Exception):
    """Shown as its cause and its cure, with no traceback."""

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause} {cure}".strip())
        self.cause = cause
        self.cure = cure
