"""What a strategy is."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from owca_plugin.face import Face
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.rounds import Rounds
from owca_plugin.selection.result import Member

Placed: TypeAlias = dict[Face, Member]

Strategy: TypeAlias = Callable[[Block, list[Face], Placed], Rounds]
"""Decides a block's trusted faces in rounds, and notes each decision as soon as it is made.

It may be stopped at any round. The faces that it hasn't placed by then are kept.
"""
