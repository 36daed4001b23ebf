"""A compiler for learning dynamics. Start with `load` or `Model`.

The public names are those in ``__init__.pyi``. They are imported on first use, so that a command
pays only for what it needs. Even the loader waits, so that a command is ready for Ctrl-C at once.
"""


def _attach_loader() -> None:
    import lazy_loader

    loader = lazy_loader.attach_stub(__name__, __file__)
    globals().update(zip(("__getattr__", "__dir__", "__all__"), loader, strict=True))


def __getattr__(name: str) -> object:
    _attach_loader()
    return getattr(__import__(__name__), name)


def __dir__() -> list[str]:
    _attach_loader()
    return dir(__import__(__name__))
