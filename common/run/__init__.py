"""One run: its pipeline, its folder, and the way from flags to a finished one."""

from common.run.execution import Output, check, execute, load, main, read

__all__ = ["Output", "check", "execute", "load", "main", "read"]
