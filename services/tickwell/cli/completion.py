"""tickwell completion"""

import click

from tickwell.cli.commands import Command


@click.command(
    "completion",
    cls=Command,
    epilog="""
    eval "$(tickwell completion bash)"     # in ~/.bashrc
    eval "$(tickwell completion zsh)"      # in ~/.zshrc, after compinit
    tickwell completion fish > ~/.config/fish/completions/tickwell.fish
    """,
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion_command(shell: str) -> None:
    """Print a script that completes commands, flags and job names."""
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    print(
        completion(
            click.get_current_context().find_root().command, {}, "tickwell", "_TICKWELL_COMPLETE"
        ).source()
    )
