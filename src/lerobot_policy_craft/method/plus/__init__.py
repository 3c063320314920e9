"""All that `craft-plus` adds to the paper: bridges between demonstrations, and blended scenes."""
