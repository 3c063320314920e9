"""Plumbing: safe writes, versioned documents, progress, worker processes and plugin discovery."""
