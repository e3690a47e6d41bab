from tests.shim.proxy import proxy

__all__ = ["proxy"]
