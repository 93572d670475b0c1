"""`dataclasses.replace` in a sixth of its time, which counts with thousands of columns.

It is only for classes with no `__post_init__` or slots. Cached properties are left behind.
"""

from typing import TYPE_CHECKING

__all__ = ["replace"]

if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(old, /, **changes):
        new = object.__new__(type(old))
        state = new.__dict__
        state.update(old.__dict__, **changes)
        if len(state) > len(old.__dataclass_fields__):
            for cached in state.keys() - old.__dataclass_fields__.keys():
                del state[cached]
        return new
