"""The flags that Beam's Python SDK knows."""

import argparse
import difflib
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

from beamload.transforms.records.errors import UsageError, excerpt


class _Parser(_BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.")


def beam_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        allow_abbrev=False, add_help=False, conflict_handler="resolve"
    )
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser


class BeamFlags:
    """Flags, sorted into those that Beam's SDK knows and the rest."""

    def __init__(self, flags: Sequence[str], known_flags: Collection[str]) -> None:
        parser = beam_parser()
        self._names = [*known_flags, *parser._option_string_actions]
        self.flags = [_with_underscores(flag) for flag in flags]
        values, unknown = parser.parse_known_args(self.flags)
        self.values: dict[str, Any] = vars(values)
        # What follows a flag may be its value, and so a secret: only flags are ever named.
        self._unknown = [flag.partition("=")[0] for flag in unknown if flag.startswith("-")]
        if unknown and not self._unknown:
            raise UsageError(f"{excerpt(unknown[0])} does not belong to any option.")

    def has(self, name: str) -> bool:
        return any(flag.partition("=")[0] == f"--{name}" for flag in self.flags)

    @property
    def has_unknown(self) -> bool:
        return bool(self._unknown)

    def refuse_misspelled(self) -> None:
        """Refuses what is so like a known flag that asking a job server would waste time."""
        for flag in self._unknown:
            if difflib.get_close_matches(flag.replace("_", "-"), self._dashed(), cutoff=0.88):
                self._refuse(flag)

    def refuse_unknown(self, engine_flags: Collection[str] = ()) -> None:
        self._names += engine_flags
        for flag in self._unknown:
            if flag not in engine_flags:
                self._refuse(flag)

    def _dashed(self) -> dict[str, str]:
        return {name.replace("_", "-"): name for name in reversed(self._names)}

    def _refuse(self, flag: str) -> NoReturn:
        names, dashed = self._dashed(), flag.replace("_", "-")
        close = difflib.get_close_matches(dashed, names, n=1, cutoff=0.7)
        advice = f"Did you mean {names[close[0]]}?" if close else "See --help."
        raise UsageError(f"Neither beamload nor Beam has the option {dashed}. {advice}")


def _with_underscores(flag: str) -> str:
    """Beam's flags may be written with dashes, as ours are."""
    name, equals, value = flag.partition("=")
    return f"--{name[2:].replace('-', '_')}{equals}{value}" if name.startswith("--") else flag
