"""The exceptions and the warning that bootfit raises."""


class InputError(ValueError):
    """The data or an argument cannot be used; the message names the cause and the remedy."""


class FitError(RuntimeError):
    """A single fit has no answer; ``status`` names why, such as ``"slope_not_identified"``."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


class FitWarning(UserWarning):
    """A result was returned, but part of the work behind it failed."""
