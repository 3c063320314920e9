"""A person at the controls: a window, the keyboard and a SpaceMouse."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import pygame

from lerobot_craft.errors import CraftError
from lerobot_craft.sim.render import VIEW_SIZE, view
from lerobot_craft.sim.world import CLOSE, OPEN, World

type Verdict = Literal["keep", "retry", "discard", "quit"]

_VERDICTS: dict[int, Verdict] = {
    pygame.K_RETURN: "keep",
    pygame.K_r: "retry",
    pygame.K_x: "discard",
    pygame.K_ESCAPE: "quit",
}
# For each axis of the world, the keys that move back and forward along it. The window looks at the arm from the front.
_AXES = {0: (pygame.K_UP, pygame.K_DOWN), 1: (pygame.K_LEFT, pygame.K_RIGHT), 2: (pygame.K_s, pygame.K_w)}
_AXES[5] = (pygame.K_d, pygame.K_a)
_KEY_SPEED = np.array([0.5, 0.5, 0.5, 0, 0, 0.15])
_MOUSE_SPEED = np.array([-1, -1, 1, -0.15, -0.15, 0.15])
_DEAD_ZONE = 0.05
_HELP = "Arrows, W, S move   A, D turn   Space grips   Enter keeps   R retries   X discards   Esc stops"


class Operator:
    """The keyboard always works. A SpaceMouse adds its motion, and its first button works the gripper."""

    def __init__(self, screen: pygame.Surface, mouse: Any) -> None:
        self._screen, self._mouse = screen, mouse
        self._clock, self._font = pygame.time.Clock(), pygame.font.Font(None, 20)
        self._held: set[int] = set()
        self._button = False
        self.gripper = OPEN

    def show(self, world: World, *lines: str) -> None:
        """Draw the scene and the wrist camera, and wait out the rest of a control step."""
        picture = np.hstack([view(world), view(world, world.cameras[-1])])
        self._screen.fill("black")
        self._screen.blit(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), (0, 0))
        for number, line in enumerate([*lines, _HELP]):
            self._screen.blit(self._font.render(line, True, "white"), (8, VIEW_SIZE + 8 + 22 * number))
        pygame.display.flip()
        self._clock.tick(world.fps)

    def read(self) -> tuple[np.ndarray, Verdict | None]:
        verdict: Verdict | None = None
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                verdict = "quit"
            elif event.type == pygame.KEYUP:
                self._held.discard(event.key)
            elif event.type == pygame.KEYDOWN:
                self._held.add(event.key)
                verdict = _VERDICTS.get(event.key, verdict)
                if event.key == pygame.K_SPACE:
                    self._toggle()
        twist = self._read_mouse() if self._mouse else np.zeros(6)
        for axis, (back, forward) in _AXES.items():
            twist[axis] += ((forward in self._held) - (back in self._held)) * _KEY_SPEED[axis]
        return np.append(twist.clip(-1, 1), self.gripper).astype(np.float32), verdict

    def _read_mouse(self) -> np.ndarray:
        """A read takes one report, and several come in each step: stopping short would make the arm lag."""
        seen = None
        while (state := self._mouse.read()).t != seen:
            seen = state.t
            if state.buttons[0] and not self._button:
                self._toggle()
            self._button = bool(state.buttons[0])
        twist = np.array([state.x, state.y, state.z, state.roll, state.pitch, state.yaw])
        return np.where(np.abs(twist) > _DEAD_ZONE, twist * _MOUSE_SPEED, 0.0)

    def _toggle(self) -> None:
        self.gripper = CLOSE if self.gripper == OPEN else OPEN


@contextmanager
def controls(spacemouse: bool) -> Iterator[Operator]:
    with ExitStack() as stack:
        mouse = None
        if spacemouse:
            try:
                import pyspacemouse

                mouse = stack.enter_context(pyspacemouse.open(axis_convention=pyspacemouse.AxisConvention.ROS))
            except (RuntimeError, OSError) as error:
                raise CraftError(
                    f"No SpaceMouse opens: {error} Plug it in, install hidapi, and allow access to its hidraw device."
                ) from error
        stack.callback(pygame.quit)
        pygame.font.init()
        screen = pygame.display.set_mode((2 * VIEW_SIZE, VIEW_SIZE + 76), pygame.SCALED | pygame.RESIZABLE)
        if pygame.display.get_driver() == "offscreen":
            raise CraftError("Teleoperation needs a display, and there is none. Run it on a desktop, or with `ssh -X`.")
        pygame.display.set_caption("craft collect")
        yield Operator(screen, mouse)
