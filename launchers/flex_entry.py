"""What a Flex Template's image runs."""

import sys

from beamload.launchers.cli.template import run_arguments
from beamload.transforms.records.errors import BeamloadError, UsageError, printable


def main() -> None:
    try:
        run_arguments(sys.argv[1:])
    except BeamloadError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
