"""Running a command, and printing its result or error."""

from __future__ import annotations

import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from axtwin.cli.parser import format_flags, parse_arguments
from axtwin.common.errors import AxtwinError, get_first_line
from axtwin.common.input_guard import guard_outputs, record_read

_INTERRUPTED = 130
_CLEANUP_TIMEOUT = 1.0  # seconds


class _FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return format_flags(super().format(record))


def _start_interrupt_watchdog() -> None:
    """Exit if an interrupt has not ended the process within the timeout, as in a long native call.

    Results are written atomically, so this loses no more than the interrupt does.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def wait_for_interrupt() -> None:
        while reader.recv(1)[0] not in (signal.SIGINT, signal.SIGTERM):
            pass
        time.sleep(_CLEANUP_TIMEOUT)
        os._exit(_INTERRUPTED)

    threading.Thread(target=wait_for_interrupt, daemon=True).start()


def main(argv: Sequence[str] | None = None) -> int:
    handler, options = parse_arguments(argv)
    as_json = options.pop("json", False)
    log_handler = logging.StreamHandler()
    log_handler.setFormatter(_FlagFormatter("axtwin: %(message)s"))
    logging.basicConfig(handlers=[log_handler])
    logging.getLogger("axtwin").setLevel(logging.INFO)
    # A batch system stops a job with SIGTERM, which would skip the clean-up.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    if argv is None:
        _start_interrupt_watchdog()
    try:
        # A user's model may print, and stdout is kept for the result.
        outputs = [Path(options[name]) for name in ("output", "logits", "waveform") if name in options]
        with redirect_stdout(sys.stderr), guard_outputs(outputs):
            if "weights" in options:  # safetensors opens it in native code
                record_read(options["weights"])
            summary, text, exit_status = handler(options)
        print(json.dumps(summary) if as_json else text, flush=True)
    except BrokenPipeError:
        sys.stdout = None  # the reader has gone; keep Python from flushing to it on exit
        return 1
    except (AxtwinError, OSError) as error:
        print(f"axtwin: error: {format_flags(str(error))}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"axtwin: error: out of memory. {get_first_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("axtwin: interrupted", file=sys.stderr)
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return exit_status
