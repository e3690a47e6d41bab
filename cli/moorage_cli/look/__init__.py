"""What the commands that look at a core share: options, the call, and the terminal's layout."""
