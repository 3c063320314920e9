"""`craft bench` and `craft gpu-check`. A race times our code beside a baseline that does the same work."""
