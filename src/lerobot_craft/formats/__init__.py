"""The versioned records of runs, evaluations and studies, and their migrations."""
