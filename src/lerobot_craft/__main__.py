"""`python -m lerobot_craft`, for `torchrun` and `accelerate launch`."""

from lerobot_craft.cli import main

if __name__ == "__main__":
    main()
