from .bus_models import DramModel as DramModel
from .coverage import FunctionalCoverage as FunctionalCoverage
from .mismatches import Mismatch as Mismatch
from .monitors import monitor_channel as monitor_channel
from .scoreboard import MismatchError as MismatchError
from .scoreboard import Scoreboard as Scoreboard
from .testbench import AcceleratorTestbench as AcceleratorTestbench
