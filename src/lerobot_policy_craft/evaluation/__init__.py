"""Measuring a trained policy: rollouts in simulation, and a probe that needs none."""
