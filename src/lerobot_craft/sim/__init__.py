"""A simulated Franka Panda and SO-101: scenes, benchmarks, cameras and scripted demonstrations."""
