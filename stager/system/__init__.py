"""What the mover needs from Linux: identities, mounts, ACLs, durable writes and threads."""
