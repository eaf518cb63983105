"""The names of AMD's chips."""

import re
from typing import NamedTuple, Self

_NAME = re.compile(r"gfx([0-9]{1,9})([0-9a-fA-F])([0-9a-fA-F])")


class Chipset(NamedTuple):
    """Later chips compare greater. gfx90a is version 9.0.10: the last two digits are hex."""

    major: int
    minor: int
    stepping: int

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = _NAME.fullmatch(name)
        return cls(int(match[1]), int(match[2], 16), int(match[3], 16)) if match else None

    def __str__(self) -> str:
        return f"gfx{self.major}{self.minor:x}{self.stepping:x}"


GFX908, GFX90A, GFX942, GFX950 = (Chipset(9, *rest) for rest in ((0, 8), (0, 10), (4, 2), (5, 0)))
GFX1000, GFX1100, GFX1200 = (Chipset(major, 0, 0) for major in (10, 11, 12))
GFX1250, GFX1300 = Chipset(12, 5, 0), Chipset(13, 0, 0)
