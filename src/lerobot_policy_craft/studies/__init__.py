"""The paper's experiments, behind `craft reproduce`."""
