"""Using a saved policy: loading it, matching cameras to it, guiding it, and putting it on the Hub."""
