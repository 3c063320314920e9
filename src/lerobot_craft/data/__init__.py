"""LeRobot datasets on disk: reading, checking and writing them."""
