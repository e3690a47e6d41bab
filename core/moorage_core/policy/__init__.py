"""Who goes first, where, and who may: orders, placement rules, ACLs, limits and quota."""
