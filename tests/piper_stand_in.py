"""A Piper on python-can's virtual bus. Run as a script, it is `lerobot-rollout` with that arm and a blank camera."""

import json
import struct
import sys
import threading
import time
from dataclasses import dataclass

import can
import numpy as np


class StandIn(threading.Thread):
    """Speaks the frames that piper-sdk does. Once enabled, it is at each target at once, unless `stuck`."""

    def __init__(self, channel):
        super().__init__(daemon=True)
        self.bus = can.Bus(channel, interface="virtual")
        self.position = [0, 90_000, -90_000, 0, 0, 0, 30_000]  # Thousandths of a degree and of a millimetre.
        self.targets, self.enabled, self.stuck, self.running = [], False, False, True
        self._target = list(self.position)
        self.start()

    def run(self):
        while self.running:
            while message := self.bus.recv(0):
                self._receive(message.arbitration_id, bytes(message.data))
            frames = {0x2A5 + n: struct.pack(">ii", *self.position[2 * n : 2 * n + 2]) for n in range(3)}
            frames[0x2A8] = struct.pack(">i4x", self.position[6])
            frames |= {0x261 + n: struct.pack(">5xB2x", self.enabled << 6) for n in range(6)}
            for identifier, data in frames.items():
                self.bus.send(can.Message(arbitration_id=identifier, data=data, is_extended_id=False))
            time.sleep(0.01)
        self.bus.shutdown()

    def _receive(self, identifier, data):
        if identifier == 0x471:
            self.enabled = data[1] == 2
        elif 0x155 <= identifier <= 0x157:
            start = 2 * (identifier - 0x155)
            self._target[start : start + 2] = struct.unpack(">ii", data)
        elif identifier == 0x159:
            self._target[6] = struct.unpack(">i", data[:4])[0]
            self.targets.append([value / 1000 for value in self._target])
            if self.enabled and not self.stuck:
                self.position = list(self._target)


if __name__ == "__main__":
    from unittest.mock import Mock

    from lerobot.cameras import CameraConfig
    from lerobot.scripts.lerobot_rollout import main

    from lerobot_policy_craft import piper

    @CameraConfig.register_subclass("blank")
    @dataclass
    class BlankConfig(CameraConfig):
        pass

    piper.make_cameras_from_configs = lambda names: {
        name: Mock(read_latest=lambda: np.zeros((16, 24, 3), np.uint8)) for name in names
    }
    arm = StandIn("arm")

    def announce():
        while len(arm.targets) < 40:
            time.sleep(0.05)
        print("moving", flush=True)

    threading.Thread(target=announce, daemon=True).start()
    try:
        main()
    finally:
        time.sleep(0.1)
        print(json.dumps({"targets": arm.targets, "enabled": arm.enabled}), file=sys.stdout)
