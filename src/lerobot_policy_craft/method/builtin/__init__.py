"""Training methods: each file defines one, as `METHOD`."""
