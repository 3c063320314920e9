"""Where each skill starts: from the dataset's own marks, from motion, or from a vision-language model."""
