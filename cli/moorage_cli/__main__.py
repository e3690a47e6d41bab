"""`python -m moorage_cli`, which is how `moorage run` starts its children."""

from moorage_cli.main import main

main()
