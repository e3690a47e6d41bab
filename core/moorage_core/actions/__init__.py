"""What a turn can do: allocate, preempt, reserve and evict."""
