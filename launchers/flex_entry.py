"""What a Flex Template's image runs."""

import sys

from beamload.launchers import cli


def main() -> None:
    cli.main(["template", "entry", "--", *sys.argv[1:]])
