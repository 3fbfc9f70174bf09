"""What every kind of program provides."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class ProgramFingerprint:
    """What a program's results depend on, besides the tuple."""

    digest: bytes
    #: Files of code, which count by their content at each call.
    code: list[str] = field(default_factory=list)
    #: Files that it may read.
    named: list[str] = field(default_factory=list)
    #: Params that it may read.
    params: list[str] = field(default_factory=list)
    #: True if the program may keep what one call has read for later calls.
    remembers: bool = False
    #: Describes each value that it refers to whose content cannot be compared.
    opaque: list[str] = field(default_factory=list)
    is_function: bool = False
    #: Of a function: the top-level packages, the names and the short texts that it refers to.
    libraries: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    #: A digest of the values in its caches, and in the user's modules that it imports when called, before any call.
    preloaded: bytes = b""
    #: Its command line and its files of code.
    text: str = ""
