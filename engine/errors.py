"""Failures that are told to the admin in a sentence, with no traceback."""


class VconfError(Exception):
    """Something failed. The message says what, and what to do next."""

    exit_status = 1


class InputError(VconfError):
    """The usage, the profile or an input file is wrong."""

    exit_status = 2


class HostError(VconfError):
    """The host did not answer, answered nonsense, or refused a request."""


class HostLockedError(VconfError):
    """Another vconf controls this host."""

    def __init__(self, socket_path: str) -> None:
        super().__init__("another vconf already controls this host; run `vconf` to attach to it")
        self.socket_path = socket_path


def first_cause(error: BaseException) -> BaseException:
    """What a task group has wrapped."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
