"""The built-in backbones. Each file or folder has the name of its backbone, and defines `BACKBONE`."""
