"""One module for each public function. Only these, and `cli`, may import `lerobot_policy_craft`."""
