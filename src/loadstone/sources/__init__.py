"""Sources list their parts and read them as Arrow. Each kind is imported only when a pipeline uses it."""

from importlib import import_module

from loadstone.ports.reading import Reading, Source
from loadstone.spec.sources import BaseSource, FileSource, HttpSource, PythonSource, QuerySource

_MODULES: dict[type[BaseSource], str] = {
    FileSource: "files",
    HttpSource: "http",
    QuerySource: "query",
    PythonSource: "python",
}


def open_source(spec: BaseSource, reading: Reading) -> Source:
    source: Source = import_module(f"{__name__}.{_MODULES[type(spec)]}").open_source(spec, reading)
    return source


def probe_source(spec: HttpSource | QuerySource, reading: Reading) -> None:
    """Raises what a run would meet first, and reads next to nothing."""
    import_module(f"{__name__}.{_MODULES[type(spec)]}").probe(spec, reading)
