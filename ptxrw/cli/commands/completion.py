import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script for shell completion.

    \b
    bash:  eval "$(ptxrw completion bash)"
    zsh:   eval "$(ptxrw completion zsh)"
    fish:  ptxrw completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion is not None
    program = click.get_current_context().find_root().command
    click.echo(completion(program, {}, "ptxrw", "_PTXRW_COMPLETE").source())
