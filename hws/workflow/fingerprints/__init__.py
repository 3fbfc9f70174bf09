"""Digests of values, code and files by their content, the same in every process. Stored keys are made of them."""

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
    #: True if a function may keep what one call has read for later ones, where `FunctionState` would not show it.
    remembers: bool = False
    #: The globals and attributes that a function assigns, other than in a constructor.
    assigned: set[str] = field(default_factory=set)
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
