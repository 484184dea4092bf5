"""Times Python's calls and regions in an omnitrace recording, under the names that Omnitrace's own package has."""

from . import user
from ._runtime import finalize, initialize, is_finalized, is_initialized
from .profiler import Config, FakeProfiler, Profiler, config, noprofile, profile

__all__ = [
    "Config",
    "FakeProfiler",
    "Profiler",
    "config",
    "finalize",
    "initialize",
    "is_finalized",
    "is_initialized",
    "noprofile",
    "profile",
    "user",
]
