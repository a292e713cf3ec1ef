"""Types of slow or optional libraries, for annotations. At run time each is an empty class of that name.

So `typing.get_type_hints` works on the public API without importing the library.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure as Figure
    from pandas import DataFrame as DataFrame
    from torch.nn import Module as Module
else:
    Axes = type("Axes", (), {"__module__": "matplotlib.axes"})
    Figure = type("Figure", (), {"__module__": "matplotlib.figure"})
    DataFrame = type("DataFrame", (), {"__module__": "pandas"})
    Module = type("Module", (), {"__module__": "torch.nn"})
