"""Reading failure counts from flip-flop traces."""

import numpy as np
import pytest

import axtwin
from axtwin.spiking_network.traces import read_traces


@pytest.fixture
def write_csv(tmp_path):
    def write(text):
        (tmp_path / "file.csv").write_bytes(text.encode())
        return tmp_path / "file.csv"

    return write


def make_analogue_run(chip, neuron, supply=1.2, delays=(0.2, 0.2, 0.2), glitch=False):
    """Return six clock periods at irregular times. Each flip-flop switches `delays` periods after an edge."""
    rng = np.random.default_rng(list(f"{chip}{neuron}".encode()))
    times = np.cumsum(rng.uniform(0.002, 0.012, 850))
    clock = np.clip(0.5 + 2 * np.sin(2 * np.pi * times), 0, 1) + rng.uniform(-0.12, 0.12, len(times))
    states = [np.floor(times - delay) // (1 + index % 2) % 2 for index, delay in enumerate(delays)]
    states[0][glitch & (abs(times % 1 - 0.8) < 0.05)] = 0.7
    rows = np.transpose([times * 1e-9, supply * clock, *(supply * values for values in states)])
    return "".join(f"{chip},{neuron}," + ",".join(f"{values:.6g}" for values in row) + "\n" for row in rows)


def test_traces_are_sampled_at_falling_edges_relative_to_each_supply(write_csv):
    runs = [
        make_analogue_run("slow", 0, 0.5, (0.45, 0.4, 0.3)),  # late, but before the falling edge
        make_analogue_run("slow", 1, 0.5, (0.2, 0.6, 0.2)),
        make_analogue_run("slow", 2, 0.5, (0.6, 0.2, 0.7)),
        make_analogue_run("Typical", ""),
        make_analogue_run("fast", 0, 3.3, glitch=True),
        make_analogue_run("fast", 1, 3.3, (0.1, 0.1, 0.6)),
    ]
    header = "Chip,Neuron,time,v(clk),v(x1.Integrate[0]),v(x1.integrate[1]),v(x1.learning)\n"
    chips = read_traces(write_csv(header + "".join(runs)))
    assert (chips.names, chips.counts.tolist()) == (["slow", "fast"], [[0, 2, 3, 1, 3], [0, 0, 2, 1, 2]])
    selected = read_traces(write_csv("chip,neuron,time,clk,q[0],q[1],w\n" + "".join(runs)), ["q[0]"], "W")
    assert selected.counts.tolist() == [[0, 1, 3, 1, 3], [0, 0, 2, 1, 2]]


def make_digital_traces(*runs, header="chip,neuron,time,clock,integrate,learn"):
    """Return CSV text. Each run is a "chip,neuron" prefix and the flip-flop states of each period."""
    rows = (
        f"{name},{2 * period + half},{1 - half},{','.join(state).replace('-', '')}"
        for name, states in runs
        for period, state in enumerate(states.split())
        for half in (0, 1)
    )
    return "\n".join([header, *rows])


TYPICAL_RUN = ("typical,", "00 11")


def test_unknown_levels_input_neurons_and_a_typical_run_for_each_neuron(write_csv):
    text = make_digital_traces(
        ("typical,in", "x- 1- 0-"),
        ("typical,out", "00 01 10"),
        ("a,in", "1- 1- 0-"),
        ("a,out", "00 0X 10"),
        ("b,in", "x- z- 0-"),
        ("b,out", "00 01 10"),
    )
    assert read_traces(write_csv(text)).counts.tolist() == [[0, 0, 2, 1, 1], [0, 1, 2, 0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_digital_traces(("a,1", "00 11")), "expected a run whose chip is typical"),
        (make_digital_traces(TYPICAL_RUN), "at least one other run"),
        (make_digital_traces(TYPICAL_RUN, ("a,1", "00")), "1 falling edges, but the typical run has 2"),
        (
            make_digital_traces(TYPICAL_RUN, ("a,1", "00 11"), ("a,2", "00 11"), ("a,1", "00 11")),
            "appears twice",
        ),
        (make_digital_traces(TYPICAL_RUN, ("a,1", "00 11"), ("a,1", "00 11")), "time decreases"),
        (make_digital_traces(TYPICAL_RUN, ("a,1", "00 71")), "integrate is '7'"),
        (make_digital_traces(TYPICAL_RUN, ("a,1", "00 1-")), "learn has an empty cell"),
        (make_digital_traces(TYPICAL_RUN, ("a,1", "0- 1-")), "no neuron of chip a has learning"),
        (make_digital_traces(("typical,", "00 10"), ("a,1", "00 11")), "learn flip-flops never change level"),
        (
            make_digital_traces(("typical,1", "00 11"), ("typical,2", "01 10"), ("a,3", "00 11")),
            "no typical run",
        ),
        (
            make_digital_traces(TYPICAL_RUN, header="chip,neuron,time,clock,integrate,learn,q7"),
            "column q7 may be a flip-flop",
        ),
        (make_digital_traces(TYPICAL_RUN, header="chip,neuron,time,clock,q0,learn"), "`integrate_columns`"),
        ("chip,neuron,time,clock,integrate,learn\ntypical,,0,1,0,0", "no falling edge"),
    ],
)
def test_invalid_traces_are_rejected(write_csv, text, message):
    with pytest.raises(axtwin.AxtwinError, match=message):
        read_traces(write_csv(text))
