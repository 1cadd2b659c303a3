"""The two ways a command fails, and the exit status of each."""


class InputError(ValueError):
    """Bad usage, config or input; the message names the cause. Exit status 2."""


class NewerFormatError(InputError):
    """Stored data that a later release wrote. It is sound, so it must be left as it is."""


class RunError(Exception):
    """A failure at run time, such as a broker that does not answer. Exit status 1."""


def refuse_newer_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise NewerFormatError(
            f"{what} has format {found}, and this release reads up to format {known}; "
            "install the release that wrote it, or a later one"
        )
