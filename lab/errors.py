"""The error for faults that the user can mend."""


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do."""


class StoppedError(Exception):
    """A run was asked to stop, on this host or another, and has saved its state."""


class HostError(Exception):
    """A step failed on several hosts, as it does when one of them dies."""
