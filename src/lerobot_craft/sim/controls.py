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
# For x, y, z and yaw, by their places in a move: the keys for back and forward. The view is from the front.
_AXES = {
    0: (pygame.K_UP, pygame.K_DOWN),
    1: (pygame.K_LEFT, pygame.K_RIGHT),
    2: (pygame.K_s, pygame.K_w),
    5: (pygame.K_d, pygame.K_a),
}
# Along x, y and z, then in roll, pitch and yaw.
_KEY_SPEED = np.array([0.5, 0.5, 0.5, 0, 0, 0.15])
_MOUSE_SPEED = np.array([-1, -1, 1, -0.15, -0.15, 0.15])
_DEAD_ZONE = 0.05

_FONT_PX = 20
_LINE_PX = 22
_MARGIN_PX = 8
_CAPTION_PX = 76  # Three lines, below the pictures.
_HELP = "Arrows, W, S move   A, D turn   Space grips   Enter keeps   R retries   X discards   Esc stops"


class Controls:
    """The keyboard always works. A SpaceMouse adds its motion, and its first button works the gripper."""

    def __init__(self, screen: pygame.Surface, mouse: Any) -> None:
        self._screen = screen
        self._mouse = mouse
        self._clock = pygame.time.Clock()
        self._font = pygame.font.Font(None, _FONT_PX)
        self._held: set[int] = set()
        self._button_down = False
        self.gripper = OPEN

    def show(self, world: World, *lines: str) -> None:
        """Draw the scene and the wrist camera, and wait out the rest of a control step."""
        picture = np.hstack([view(world), view(world, world.cameras[-1])])
        self._screen.fill("black")
        self._screen.blit(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), (0, 0))
        for number, line in enumerate([*lines, _HELP]):
            top_px = VIEW_SIZE + _MARGIN_PX + _LINE_PX * number
            self._screen.blit(self._font.render(line, True, "white"), (_MARGIN_PX, top_px))
        pygame.display.flip()
        self._clock.tick(world.fps)

    def read(self) -> tuple[np.ndarray, Verdict | None]:
        """The move that the person asks for now, (7,), and what they have decided about the episode, if anything."""
        verdict = self._read_events()
        twist = self._read_mouse() if self._mouse else np.zeros_like(_KEY_SPEED)
        for axis, (back, forward) in _AXES.items():
            if forward in self._held and back not in self._held:
                twist[axis] += _KEY_SPEED[axis]
            elif back in self._held and forward not in self._held:
                twist[axis] -= _KEY_SPEED[axis]
        move = np.append(twist.clip(-1, 1), self.gripper).astype(np.float32)
        return move, verdict

    def _read_events(self) -> Verdict | None:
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
                    self._toggle_gripper()
        return verdict

    def _read_mouse(self) -> np.ndarray:
        """A read takes one report, and several come in each step: stopping short would make the arm lag."""
        last_report_time = None
        while (state := self._mouse.read()).t != last_report_time:
            last_report_time = state.t
            if state.buttons[0] and not self._button_down:
                self._toggle_gripper()
            self._button_down = bool(state.buttons[0])
        twist = np.array([state.x, state.y, state.z, state.roll, state.pitch, state.yaw])
        return np.where(np.abs(twist) > _DEAD_ZONE, twist * _MOUSE_SPEED, 0.0)

    def _toggle_gripper(self) -> None:
        self.gripper = CLOSE if self.gripper == OPEN else OPEN


@contextmanager
def open_controls(spacemouse: bool) -> Iterator[Controls]:
    with ExitStack() as stack:
        mouse = _open_spacemouse(stack) if spacemouse else None
        stack.callback(pygame.quit)
        pygame.font.init()
        screen = pygame.display.set_mode((2 * VIEW_SIZE, VIEW_SIZE + _CAPTION_PX), pygame.SCALED | pygame.RESIZABLE)
        if pygame.display.get_driver() == "offscreen":
            raise CraftError("Teleoperation needs a display, and there is none. Run it on a desktop, or with `ssh -X`.")
        pygame.display.set_caption("craft collect")
        yield Controls(screen, mouse)


def _open_spacemouse(stack: ExitStack) -> Any:
    try:
        import pyspacemouse

        return stack.enter_context(pyspacemouse.open(axis_convention=pyspacemouse.AxisConvention.ROS))
    except (RuntimeError, OSError) as error:
        raise CraftError(
            f"No SpaceMouse could be opened: {error} Plug it in, install hidapi, and allow access to its hidraw device."
        ) from error
