"""CRAFT's losses, as functions of tensors and of any backbone."""
