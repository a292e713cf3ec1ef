"""A real or simulated PYNQ board with a bitstream, for use as a `backend` argument."""

from __future__ import annotations

import atexit
import os
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axtwin.common.errors import AxtwinError, get_first_line, require_extra
from axtwin.common.files import PathLike, wrap_read_errors
from axtwin.driver.address_map import AddressMap
from axtwin.driver.device import make_version_error
from axtwin.driver.driver import Driver
from axtwin.network import Network
from axtwin.spec.boards import BoardSource, find_board
from axtwin.spec.config import Config
from axtwin.spec.overlay import ACCELERATOR_IP, DMA_IP, Manifest, read_manifest
from axtwin.spec.registers import VERSION

if TYPE_CHECKING:
    from axtwin.driver.pynq_transport import PynqTransport

_SEARCH_DIRECTORIES = (".", "bitstreams", "../bitstreams")
# The names of FCLK0's frequency in a .hwh file.
_CLOCK_PARAMETERS = ("PCW_ACT_FPGA0_PERIPHERAL_FREQMHZ", "PSU__CRL_APB__PL0_REF_CTRL__ACT_FREQMHZ")
_CLOCK_TOLERANCE = 1.001  # within the margin of constraints.xdc
_ROOT_SHELL_HINT = "use a Jupyter terminal, or run `sudo -i` and `source /etc/profile.d/pynq_venv.sh`"

_open_drivers: dict[Any, Driver] = {}  # by device


class PynqBoard:
    """A PYNQ board with a bitstream. ``open_board`` and ``simulate_board`` create one.

    Each backend reloads the bitstream, so no earlier state affects it. A board runs one backend at a time:
    within a process, opening a backend closes the previous one.

    Attributes
    ----------
    bitstream : pathlib.Path
        The ``.bit`` file.
    manifest : Manifest or None
        The bitstream's build metadata, if it has any.
    device : pynq.Device
        The PYNQ device.
    config : Config
        The configuration that the hardware reports.
    clock_mhz : float
        The actual clock frequency.
    name : str
        The backend name in reports.
    is_simulated : bool
        Whether the fabric is the compiled RTL.
    """

    name = "pynq"
    is_simulated = False

    def __init__(self, bitstream: Path, manifest: Manifest | None, device: Any):
        import pynq

        from axtwin.driver.pynq_transport import find_ip

        self.bitstream = bitstream
        self.manifest = manifest
        self.device = device
        try:
            self._overlay = pynq.Overlay(str(bitstream.absolute()), download=False, device=device)
            self._address_map = AddressMap(bitstream.with_suffix(".hwh"))
        except Exception as error:  # PYNQ's parsers raise a dozen types
            raise _make_pynq_error(f"PYNQ cannot read {bitstream} and its .hwh", error) from error
        for vlnv in (ACCELERATOR_IP, DMA_IP):
            find_ip(self._overlay, vlnv)
        self.clock_mhz = 0.0
        transport = self._load_bitstream()
        self.config = transport.config
        transport.close()

    def open(self, network: Network) -> Driver:
        """Reload the bitstream and open a backend.

        Parameters
        ----------
        network : Network
            The network to run.

        Returns
        -------
        Driver
            The backend. Close it, or use it as a context manager.

        Raises
        ------
        AxtwinError
            If another process is using the board, the download or a buffer allocation fails, or ``network``
            does not fit the accelerator.
        """
        transport = self._load_bitstream()
        try:
            driver = _open_drivers[self.device] = Driver(network, transport)
        except BaseException:
            transport.close()
            raise
        return driver

    def _load_bitstream(self) -> PynqTransport:
        from axtwin.driver.pynq_transport import PynqTransport

        _close_driver(self.device)
        lock_stack = ExitStack()
        with ExitStack() as failure_cleanup:
            failure_cleanup.callback(lock_stack.close)
            self._acquire_lock(lock_stack)
            try:
                self.clock_mhz = self._download()
                transport = PynqTransport(self._overlay, self._address_map, self.clock_mhz, lock_stack.close)
            except (OSError, RuntimeError) as error:
                action = f"cannot load {self.bitstream}"
                raise _make_pynq_error(action, error, "Is it for this board?") from error
            if self.manifest and transport.config.to_registers() != self.manifest.config:
                raise AxtwinError(f"the hardware ({transport.config}) does not match its manifest")
            failure_cleanup.pop_all()
        return transport

    def _acquire_lock(self, lock_stack: ExitStack) -> None:
        """Lock the board until `lock_stack` closes. Another process would overwrite the weights."""
        import fcntl

        lock_file = lock_stack.enter_context(self._get_lock_path().open("rb"))
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AxtwinError(
                "another process is using the board. Close its backend, or shut its notebook down"
            ) from None
        lock_stack.callback(
            fcntl.flock, lock_file, fcntl.LOCK_UN
        )  # closing leaves a forked child's copy locked

    def _get_lock_path(self) -> Path:
        import pynq

        return Path(pynq.__file__)  # it already exists, and every user of the board can open it

    def _download(self) -> float:
        """Set the clock, download the bitstream and return the actual frequency in MHz.

        By default PYNQ applies Vivado's divisors, which give another frequency if the board's PLL differs.
        """
        import pynq

        rates = (
            ip["parameters"].get(key) for ip in self._overlay.ip_dict.values() for key in _CLOCK_PARAMETERS
        )
        if timing_mhz := self.manifest.clock_mhz if self.manifest else next(filter(None, rates), None):
            self._overlay.clock_dict = {
                index: clock for index, clock in self._overlay.clock_dict.items() if index
            }
            _set_clock(pynq.Clocks, float(timing_mhz))
        self._overlay.download()
        return float(pynq.Clocks.fclk0_mhz)

    def __repr__(self) -> str:
        return f"<{self.name} board: {self.config}, at {self.clock_mhz:g} MHz>"


class SimulatedBoard(PynqBoard):
    name = "simulated pynq"
    is_simulated = True

    def _get_lock_path(self) -> Path:
        return self.bitstream

    def _download(self) -> float:
        self._overlay.download()
        return float(self.device.clock_mhz)


def _make_pynq_error(action: str, error: Exception, hint: str = "") -> AxtwinError:
    """Wrap `error`. Without root, PYNQ fails in XRT, on file permissions, or with a plain `OSError`."""
    if os.geteuid() or "Root permissions required" in str(error):
        hint = f"PYNQ needs root: {_ROOT_SHELL_HINT}"
    return AxtwinError(". ".join(filter(None, [f"{action}: {get_first_line(error).rstrip('.')}", hint])))


def _set_clock(clocks: Any, max_mhz: float) -> None:
    """Set FCLK0 to at most `max_mhz`. PYNQ rounds to the nearest frequency, which may violate timing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting frequency to the closest")
        for step in range(50):
            clocks.fclk0_mhz = max_mhz * (1 - step / 100)
            if clocks.fclk0_mhz <= max_mhz * _CLOCK_TOLERANCE:
                return
    raise AxtwinError(f"the board's clock cannot be set to {max_mhz:g} MHz or below")


def _close_driver(device: Any) -> None:
    if driver := _open_drivers.pop(device, None):
        try:
            driver.close()
        except AxtwinError:
            return  # the error belongs to an abandoned run, and the buffers are freed regardless


@atexit.register
def _close_drivers() -> None:
    for device in list(_open_drivers):
        _close_driver(device)


def _find_bitstream() -> Path:
    if environment_path := os.environ.get("AXTWIN_BITSTREAM"):
        return Path(environment_path)
    paths = (path for directory in _SEARCH_DIRECTORIES for path in sorted(Path(directory).glob("*.bit")))
    candidates = {path.resolve(): path for path in paths}
    if len(candidates) != 1:
        names = ", ".join(map(str, candidates.values())) or "none"
        raise AxtwinError(
            f"expected one .bit file in . or bitstreams/, found {names}. `make bitstream` builds one. "
            "Pass `bitstream` or set $AXTWIN_BITSTREAM, or use `simulate` or axtwin.simulate_board()"
        )
    return next(iter(candidates.values()))


def open_board(bitstream: PathLike | None = None) -> PynqBoard:
    """Open the PYNQ board that this process runs on, and load a bitstream.

    Parameters
    ----------
    bitstream : str or os.PathLike, optional
        The ``.bit`` file, with its ``.hwh`` beside it. The default is ``$AXTWIN_BITSTREAM``, or else the only
        ``.bit`` file in ``.``, ``bitstreams/`` and ``../bitstreams/``.

    Returns
    -------
    PynqBoard
        A board to pass as ``backend``.

    Raises
    ------
    AxtwinError
        If ``pynq`` is not installed, the board is absent or in use, root permissions are missing, or the
        bitstream is missing, corrupt or not a supported axtwin design.
    """
    require_extra("pynq", "The pynq backend", "pynq")
    import pynq

    path = _find_bitstream() if bitstream is None else Path(bitstream)
    for file in (path, path.with_suffix(".hwh")):
        if not file.is_file():
            raise AxtwinError(
                f"{file} does not exist. A bitstream needs its .hwh beside it, with the same name"
            )
    manifest = read_manifest(path)
    if manifest and manifest.interface_version != VERSION:
        with wrap_read_errors(path.with_suffix(".json"), "a bitstream manifest"):
            command = manifest.format_build_command()
        raise make_version_error(path, manifest.interface_version, command)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No devices found")
        try:
            devices = pynq.Device.devices
        except (OSError, RuntimeError) as error:
            raise _make_pynq_error("PYNQ cannot open the board", error) from error
    if not devices:
        raise AxtwinError(
            f"PYNQ finds no board. On a board, {_ROOT_SHELL_HINT}. "
            "Elsewhere, use `simulate` or axtwin.simulate_board()"
        )
    return PynqBoard(path, manifest, devices[0])


def simulate_board(board: BoardSource = "pynq-z2", array: int | Config | None = None) -> PynqBoard:
    """Create a simulated board, on which the unmodified ``pynq`` package drives the compiled RTL.

    Parameters
    ----------
    board : str, os.PathLike or Board
        A preset name, the path of a JSON board description, or a ``Board``.
    array : int or Config, optional
        The array size, or a complete configuration. The default is the board's array size.

    Returns
    -------
    PynqBoard
        A board to pass as ``backend``.

    Raises
    ------
    AxtwinError
        If ``board`` or ``array`` is invalid, or ``pynq``, Amaranth or a C++ compiler is not installed.
    """
    require_extra("pynq,rtl", "The simulated board", "pynq", "amaranth")
    from axtwin.rtl.pynq_device import SimulatedDevice
    from axtwin.synthesis.configuration import configure

    board_spec = find_board(board)
    config = array if isinstance(array, Config) else configure(array, board=board_spec)
    device = SimulatedDevice(config, board_spec.clock_mhz)
    device.set_as_default()
    return SimulatedBoard(device.bitstream, None, device)
