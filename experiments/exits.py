"""How a command ends when it cannot go on: a short message, and a status."""

import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from lab.errors import HostError, InputError, StoppedError

STOPPED = 130


@contextmanager
def clear_errors() -> Iterator[None]:
    """Show notes, and end with a short message where the user can mend the cause."""
    from analysis.errors import TableError
    from experiments.console import show_notes

    show_notes()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (InputError, TableError) as error:
        _exit(2, str(error))
    except OSError as error:
        from lab.files import cache_folder

        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " The disk is full. Finished work is kept: make room, and run this again."
        cached = place.startswith(str(cache_folder()))
        advice = advice * full + " SCALELAB_CACHE can name another folder for the cache." * cached
        _exit(2, f"{place}{error.strerror or error}.{advice}")
    except HostError as error:
        _exit(1, f"{error} The same command goes on from the last save.")
    except (KeyboardInterrupt, StoppedError):
        _exit(STOPPED, "Stopped. The same command goes on from here.")


def _exit(status: int, message: str) -> NoReturn:
    typer.echo(message, err=True)
    jax = sys.modules.get("jax")
    if status != STOPPED and jax and jax.distributed.is_initialized():
        os._exit(status)  # JAX would wait at exit for hosts that are not leaving, or are gone.
    raise typer.Exit(status)
