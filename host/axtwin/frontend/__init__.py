"""Loading networks. This layer joins the importers to the golden model, which checks them."""

from axtwin.frontend.loader import load_as_stored, load_network

__all__ = ["load_as_stored", "load_network"]
