"""Writes launchers/loads/arguments.py from the options: python -m tests.launchers.arguments"""

import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from beamload.pipelines.options import LOAD_MODELS, WAREHOUSE_MODELS

FILE = Path(__file__).parents[2] / "launchers/loads/arguments.py"
HEAD = '''\
"""The options of `load` and `check`, for editors. Written by tests/launchers/arguments.py."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from threading import Event
from typing import Any, Literal, TypedDict


class Arguments(TypedDict, total=False):
    runner: str
    pipeline_options: Mapping[str, Any] | Sequence[str]
    profile: str
    config: str | PathLike[str]
    timeout: float
    stop: Event
'''
TAKE_MORE = {
    "transform": "str | Callable[[Any], Any]",
    **dict.fromkeys(["rejects", "staging"], "str | PathLike[str]"),
}


def hint(kind):
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part is not NoneType]
    if origin is Annotated:
        return hint(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(dict.fromkeys(map(hint, parts)))
    if origin is Literal:
        text = f"Literal{json.dumps(parts)}"
        return text if len(text) < 75 else "str"
    if origin is tuple:
        return "Sequence[str]" if parts[0] is str else "Any"
    return kind.__name__ if kind in (str, int, float, bool) else "Any"


def source():
    fields = {
        field.alias or name: field
        for model in (*LOAD_MODELS, *WAREHOUSE_MODELS)
        for name, field in model.model_fields.items()
    }
    hints = {name: TAKE_MORE.get(name) or hint(fields[name].annotation) for name in sorted(fields)}
    return HEAD + "".join(f"    {name}: {text}\n" for name, text in hints.items())


if __name__ == "__main__":
    FILE.write_text(source())
