"""Instructions as sequences of skills, the combinations that they cover, and where each skill starts."""
