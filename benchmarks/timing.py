"""Ways to time a call, a command, and the part of a call that it cannot do without."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


def seconds(call, repeats=3, enough=3):
    """The best of a few calls, or of fewer once they have taken `enough` seconds."""
    times = []
    while len(times) < repeats and sum(times) < enough:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def command(name, *arguments, repeats=1):
    words = [Path(sys.executable).with_name(name), *map(str, arguments)]

    def run():
        if (ended := subprocess.run(words, capture_output=True, text=True, check=False)).returncode:
            sys.exit(ended.stderr)

    return seconds(run, repeats)


@contextmanager
def time_inside(owner, name):
    """Yield a list that gets the seconds of each call of `owner.name`, from any thread."""
    function, times = getattr(owner, name), []

    def timed(*arguments, **keywords):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        times.append(time.perf_counter() - start)
        return result

    with patch.object(owner, name, timed):
        yield times
