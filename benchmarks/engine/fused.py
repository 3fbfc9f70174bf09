"""The chain's five steps in one filter."""

from chain import Fused, make

topology = make("fused", [Fused])
