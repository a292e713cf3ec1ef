"""`open_board`, as it runs on a real board: finding and checking a bitstream, and setting the clock."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pynq
import pytest

import axtwin
from axtwin import AxtwinError
from axtwin.cli import main
from axtwin.rtl.handoff import ACCELERATOR_BASE
from axtwin.rtl.pynq_device import SimulatedDevice
from axtwin.spec.overlay import Manifest, compute_sha256
from axtwin.spec.registers import VERSION
from tests.support.networks import assert_equals_golden
from tests.support.simulated_board import CONFIG, SLOW_CLOCK_MHZ

IO_PLL = 0xF800_0108  # in a Zynq-7000's SLCR
FCLK0 = 0xF800_0170


class SimulatedZynq(SimulatedDevice):
    """A device with the registers that PYNQ's `Clocks` programs: a PLL at 20 × 50 MHz, divided by 2."""

    arch = "armv7l"

    def __init__(self):
        super().__init__(CONFIG, SLOW_CLOCK_MHZ)
        self.registers = {IO_PLL: 20 << 12, FCLK0: 1 << 20 | 2 << 8}
        self.download_count = 0

    def download(self, *arguments):
        self.download_count += 1
        super().download(*arguments)

    def _read(self, address):
        return self.registers[address] if address in self.registers else super()._read(address)

    def _write(self, address, value):
        if address in self.registers:
            self.registers[address] = value
        else:
            super()._write(address, value)


@pytest.fixture
def zynq(tmp_path, monkeypatch):
    device = SimulatedZynq()
    monkeypatch.setattr(pynq.Device, "_devices", [device], raising=False)
    monkeypatch.setattr(pynq.Device, "_active_device", device, raising=False)
    monkeypatch.setattr(pynq.ps, "CPU_ARCH", device.arch)
    monkeypatch.delenv("AXTWIN_BITSTREAM", raising=False)
    monkeypatch.chdir(tmp_path)
    Path("bitstreams").mkdir()
    for suffix in (".bit", ".hwh"):
        shutil.copy(device.bitstream.with_suffix(suffix), f"bitstreams/z2{suffix}")
    write_manifest()
    yield device
    if "_real_instance" in vars(pynq.Clocks):
        del pynq.Clocks._real_instance


def write_manifest(**changes):
    hashes = [compute_sha256(Path(f"bitstreams/z2.{suffix}").read_bytes()) for suffix in ("bit", "hwh")]
    manifest = Manifest(
        "pynq-z2", "xc7z020clg400-1", CONFIG.to_registers(), VERSION, 100, 0.1, "", *hashes, "", ""
    )
    Path("bitstreams/z2.json").write_bytes(replace(manifest, **changes).to_bytes())


@pytest.mark.parametrize(("timing_mhz", "expected_mhz"), [(100, 100), (166.667, 1000 / 6), (120, 1000 / 9)])
def test_clock_does_not_exceed_the_timing_frequency(zynq, timing_mhz, expected_mhz):
    write_manifest(clock_mhz=timing_mhz)
    assert axtwin.open_board().clock_mhz == pytest.approx(expected_mhz)
    assert (zynq.registers[FCLK0] >> 20 & 63) * (zynq.registers[FCLK0] >> 8 & 63) == round(
        1000 / expected_mhz
    )


def test_pynq_backend_name_opens_a_design_without_a_manifest(zynq, jobs, network):
    Path("bitstreams/z2.json").unlink()
    with axtwin.open_backend(network, "pynq") as backend:
        assert_equals_golden(backend, jobs)
    assert pynq.Clocks.fclk0_mhz == SLOW_CLOCK_MHZ, "the rate in the .hwh"
    axtwin.simulate_board()
    assert pynq.Device.active_device is zynq


@pytest.mark.parametrize("version", [1, 2])
def test_bitstream_of_an_old_interface_version_is_refused_with_its_build_command(zynq, network, version):
    write_manifest(interface_version=version)
    command = r"axtwin hw bitstream --board pynq-z2 --array \d+ --pe mask --clock [\d.]+$"
    with pytest.raises(
        AxtwinError, match=f"has interface version {version}, expected 3. Build it again: {command}"
    ):
        axtwin.open_board()
    Path("bitstreams/z2.json").unlink()
    zynq.registers[ACCELERATOR_BASE + 4] = version
    with pytest.raises(AxtwinError, match="Build it again: axtwin hw bitstream --board"):
        axtwin.open_backend(network, axtwin.open_board())


def write_foreign_design():
    hwh = Path("bitstreams/z2.hwh")
    hwh.write_text(hwh.read_text().replace("axtwin:ip:axtwin_accelerator", "xilinx.com:ip:axi_gpio"))
    Path("bitstreams/z2.json").unlink()


@pytest.mark.parametrize(
    ("corrupt_files", "message"),
    [
        (write_foreign_design, "is not an axtwin design"),
        (
            lambda: Path("bitstreams/z2.bit").write_text("older"),
            r"z2\.bit does not match its checksum in z2\.json",
        ),
        (lambda: Path("bitstreams/z2.hwh").unlink(), "needs its .hwh beside it"),
        (lambda: (Path("bitstreams/z2.hwh").write_text("<cut"), write_manifest()), "PYNQ cannot read"),
        (lambda: Path("bitstreams/z2.json").write_text("{"), "as a bitstream manifest"),
        (lambda: write_manifest(interface_version=VERSION + 1), "Build it again"),
        (lambda: Path("other.bit").touch(), r"found other\.bit, bitstreams/z2\.bit"),
        (lambda: shutil.rmtree("bitstreams"), "found none. `make bitstream`"),
    ],
)
def test_invalid_bitstream_is_rejected_before_download(zynq, corrupt_files, message):
    corrupt_files()
    with pytest.raises(AxtwinError, match=message):
        axtwin.open_board()
    assert zynq.download_count == 0


@pytest.mark.parametrize(
    ("offset", "message"), [(0, "not an axtwin accelerator"), (4, "has interface version 77")]
)
def test_wrong_identity_version_or_config_is_rejected(zynq, offset, message):
    zynq.registers[ACCELERATOR_BASE + offset] = 77
    with pytest.raises(AxtwinError, match=message):
        axtwin.open_board()
    del zynq.registers[ACCELERATOR_BASE + offset]
    write_manifest(config=CONFIG.to_registers() | {"array": 4})
    with pytest.raises(AxtwinError, match="does not match its manifest"):
        axtwin.open_board()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("selftest --array 16", "holds 8×8 with mask PEs, which conflicts with --array"),
        ("selftest --backend rtl --simulate", "are for the pynq backend"),
        ("selftest --backend golden", "is for hardware"),
        ("selftest --bitstream absent.bit", "absent.bit does not exist"),
    ],
)
def test_invalid_command_line_options_are_rejected(zynq, capsys, command_line, message):
    assert main(command_line.split()) == 1
    assert message in capsys.readouterr().err


def test_missing_board_error_suggests_simulation(zynq, monkeypatch):
    monkeypatch.setattr(pynq.Device, "_devices", [])
    with pytest.raises(AxtwinError, match=r"PYNQ finds no board.*`simulate`"):
        axtwin.open_board()


@pytest.mark.parametrize("method", ["get_bitfile_metadata", "download", "read_registers"])
@pytest.mark.parametrize(
    ("user_id", "error", "needs_root"),
    [
        (0, OSError("Root permissions required."), True),
        (1000, OSError("Root permissions required."), True),
        (1000, PermissionError(13, "Permission denied"), True),
        (1000, RuntimeError("Could not open device"), True),
        (0, OSError(22, "Invalid argument"), False),
    ],
)
def test_error_names_root_only_if_root_is_missing(zynq, monkeypatch, method, user_id, error, needs_root):
    monkeypatch.setattr("os.geteuid", lambda: user_id)
    monkeypatch.setattr(zynq, method, mock.Mock(side_effect=error))
    with pytest.raises(AxtwinError, match=re.escape(str(error))) as raised:
        axtwin.open_board()
    assert ("sudo -i" in str(raised.value)) == needs_root


def test_device_probe_without_root_names_root(zynq, monkeypatch):
    probe = mock.PropertyMock(side_effect=RuntimeError("Could not open device"))
    monkeypatch.setattr(type(pynq.Device), "devices", property(probe))
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(AxtwinError, match=r"cannot open the board: Could not open device\. PYNQ needs root"):
        axtwin.open_board()


def test_self_test_on_a_real_board_times_repeated_batches(zynq, monkeypatch):
    monkeypatch.setattr("axtwin.studies.selftest.run._BATCH_REPEATS", {False: 3})
    monkeypatch.setattr("axtwin.studies.selftest.run._check_jobs", lambda *_: None)
    monkeypatch.setattr("axtwin.compiler.program._GROUPS_PER_BATCH", 0.1)
    monkeypatch.setattr("axtwin.studies.selftest.run._LENET_IMAGES", 6)
    result = axtwin.selftest()
    assert (result.backend, result.images) == ("pynq", 18)
    assert result.images_per_second == 18 * 100e6 / result.counters["cycles"]
    assert result.seconds > 0
