"""The SO-101: the follower that is simulated, the leader that drives it, and the moves of its demonstrator."""
