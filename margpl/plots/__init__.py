"""Pictures of results. Nothing here computes one."""
