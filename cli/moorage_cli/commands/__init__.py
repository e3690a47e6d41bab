"""One module per subcommand. Each exposes a `typer.Typer` named `app`.

`--help` imports all of them, so each imports its heavy dependencies inside the command.
"""
