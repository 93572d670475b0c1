"""`beamload completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete this command.

    \b
    In ~/.bashrc, and likewise for zsh:  eval "$(beamload completion bash)"
    In fish's config.fish:               beamload completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(ctx.find_root().command, {}, "beamload", "_BEAMLOAD_COMPLETE").source())
