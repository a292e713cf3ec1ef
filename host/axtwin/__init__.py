"""axtwin: how a neural network on an accelerator copes with approximate arithmetic and hardware faults."""

import pkgutil

import lazy_loader

# The package is spread over host/, sim/, hw/ and models/.
__path__ = pkgutil.extend_path(__path__, __name__)
_import_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    try:
        globals()[name] = _import_export(name)
    except ModuleNotFoundError:
        from axtwin.common.errors import require_extra
        from axtwin.studies.common.schema import find_studies

        if (options_type := find_studies().get(name)) and (extra := options_type.command.extra):
            require_extra(extra[0], f"axtwin {name}", *extra[1:])
        raise
    return globals()[name]
