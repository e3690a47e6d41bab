"""What each kind of queue allows: what fits, what a share is, and who may be a victim."""
