"""A simulated Franka Panda: scenes, benchmarks, cameras and scripted demonstrations."""
