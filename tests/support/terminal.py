"""Run the installed command in a real pty, and read its screen through a terminal emulator."""

import os
import signal
import sys
import time
from pathlib import Path

import pexpect
import pyte

REVIEWER_EXECUTABLE = str(Path(sys.executable).with_name("reviewer"))
KEY_INTERVAL_SECONDS = 0.25  # the interval between a fast rater's key presses


class PtyDriver:
    """A process in a pty. `raw_output` is every byte that it wrote, and `text` is the current screen."""

    def __init__(
        self, arguments, working_directory, size=(80, 24), program=REVIEWER_EXECUTABLE, **environment
    ):
        inherited_environment = {
            name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")
        }
        self.raw_output = b""
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._unparsed_output = b""
        self.child = pexpect.spawn(
            program,
            list(map(str, arguments)),
            cwd=working_directory,
            dimensions=size[::-1],
            env=inherited_environment | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | environment,
        )
        self.child.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def text(self):
        self._stream.feed(self._unparsed_output)
        self._unparsed_output = b""
        return "\n".join(self._screen.display)

    def read(self, timeout=0.02):
        """Return the next output, b"" after `timeout` seconds without any, or None once the process exits."""
        try:
            data = self.child.read_nonblocking(1 << 16, timeout)
        except pexpect.TIMEOUT:
            return b""
        except pexpect.EOF:
            return None
        self.raw_output += data
        self._unparsed_output += data
        return data

    def pause(self, seconds):
        """Read output for `seconds`, or until the process exits."""
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0 and self.read(
            remaining_seconds
        ) is not None:
            pass

    def press(self, keys, delay_seconds=KEY_INTERVAL_SECONDS):
        """Send each of `keys` after a delay of `delay_seconds`."""
        for key in keys:
            self.pause(delay_seconds)
            self.child.send(key)

    def wait_for(self, text, timeout=60):
        """Return the screen once it contains `text`. Fail after `timeout` seconds, or on process exit."""
        deadline = time.monotonic() + timeout
        while text not in self.text:
            assert self.read() is not None, f"Exited before showing {text!r}:\n{self.text}"
            assert time.monotonic() < deadline, f"{text!r} did not appear:\n{self.text}"
        return self.text

    def quit(self):
        """Press q, and return the exit status."""
        self.press("q", delay_seconds=0)
        self.pause(60)
        self.child.close()
        return self.child.exitstatus

    def kill(self):
        """Send SIGKILL, then read the remaining output."""
        if self.child.isalive():
            self.child.kill(signal.SIGKILL)
            self.pause(5)
        self.child.ptyproc.delayafterclose = 0
        self.child.close(force=True)
