"""Questions beyond one forward pass: why it failed, what training takes, and what changed."""
