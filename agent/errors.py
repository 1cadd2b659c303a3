"""The two ways a command fails, and the exit status of each."""


class InputError(ValueError):
    """Bad usage, config or input; the message names the cause. Exit status 2."""


class RunError(Exception):
    """A failure at run time, such as a broker that does not answer. Exit status 1."""
