"""The seven tasks kept aside. Use them to measure a finished method, never to choose one."""

import math

import gymnasium as gym
import numpy as np

from .base import Task, box, clip, controls, vector
from .canvas import BLACK, BLUE, GREEN, GREY, ORANGE, RED, Canvas


class Barrel(Task):
    """Push the barrel onto the green mat and leave it there."""

    mat, reach = (0.5, 0.0), 0.25

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), box(6)

    def start(self) -> None:
        self.x, self.y = self.uniform(-0.9, -0.65), self.uniform(-0.4, 0.4)
        self.bx, self.by = self.uniform(-0.35, -0.1), self.uniform(-0.25, 0.25)

    def observe(self) -> np.ndarray:
        return vector(self.x, self.y, self.bx, self.by, self.bx - self.x, self.by - self.y)

    def advance(self, action: np.ndarray) -> float:
        vx, vy = controls(action)
        self.x, self.y = clip(self.x + 0.04 * vx), clip(self.y + 0.04 * vy)
        dx, dy = self.bx - self.x, self.by - self.y
        gap = math.hypot(dx, dy)
        if 0 < gap < self.reach:
            self.bx, self.by = clip(self.x + self.reach * dx / gap), clip(self.y + self.reach * dy / gap)
        return -math.dist((self.bx, self.by), self.mat) - 0.3 * math.hypot(self.bx - self.x, self.by - self.y)

    def succeeded(self) -> bool:
        return math.dist((self.bx, self.by), self.mat) < 0.2

    def draw(self, canvas: Canvas) -> None:
        canvas.disc(*self.mat, 0.2, GREEN)
        canvas.disc(self.bx, self.by, 0.15, ORANGE)
        canvas.disc(self.x, self.y, self.reach - 0.15, BLACK)


class Baton(Task):
    """Swing the baton from side to side in time with the orange light, whatever the tempo."""

    horizon, swing = 120, 0.7

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(1, 1), box(5)

    def start(self) -> None:
        self.angle, self.spin = self.uniform(-0.5, 0.5), 0.0
        self.phase, self.tempo = self.uniform(0, math.tau), self.uniform(0.5, 0.8)
        self.squared_errors = 0.0

    def observe(self) -> np.ndarray:
        return vector(self.angle, self.spin, math.sin(self.phase), math.cos(self.phase), self.tempo)

    def advance(self, action: np.ndarray) -> float:
        (torque,) = controls(action)
        self.spin += 0.05 * (25 * torque - 6 * math.sin(self.angle) - 3 * self.spin)
        self.angle += 0.05 * self.spin
        if abs(self.angle) > 1.4:
            self.angle, self.spin = clip(self.angle, -1.4, 1.4), 0.0
        self.phase += 0.05 * math.tau * self.tempo
        error = self.angle - self.swing * math.sin(self.phase)
        if self.steps > 30:
            self.squared_errors += error**2
        return -(error**2) - 0.01 * torque**2

    def succeeded(self) -> bool:
        return math.sqrt(self.squared_errors / (self.horizon - 30)) < 0.15

    def draw(self, canvas: Canvas) -> None:
        beat = self.swing * math.sin(self.phase)
        canvas.disc(1.3 * math.sin(beat), 1.3 * math.cos(beat) - 0.6, 0.08, ORANGE)
        canvas.ray(0, -0.6, math.pi / 2 - self.angle, 1.1, BLACK, 3)


class Convoy(Task):
    """Stay 20 metres behind the lorry as it speeds up and slows down. Hitting it ends the episode."""

    metadata = {**Task.metadata, "render_fps": 10}  # noqa: RUF012
    horizon = 150

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(1, 1), box(6)

    def start(self) -> None:
        self.gap, self.speed = self.uniform(10, 45), self.uniform(12, 18)
        self.phase, self.odometer, self.outside = self.uniform(0, math.tau), self.uniform(0, 9e4), self.uniform(-5, 30)
        self.kept = 0

    def lorry_speed(self) -> float:
        return 15 + 3 * math.sin(self.phase)

    def observe(self) -> np.ndarray:
        """Speeds are in km/h. The odometer, the temperature outside and the trip's clock are of no use."""
        return vector(
            self.gap, 3.6 * self.speed, 3.6 * self.lorry_speed(), self.odometer, self.outside, self.steps / 10
        )

    def advance(self, action: np.ndarray) -> float:
        (pedal,) = controls(action)
        self.phase += 0.05
        self.speed = clip(self.speed + 0.5 * pedal, 0, 30)
        self.gap += 0.1 * (self.lorry_speed() - self.speed)
        self.odometer += self.speed / 1e4
        self.kept = self.kept + 1 if abs(self.gap - 20) < 3 else 0
        self.ended = self.gap <= 0
        return -10 if self.ended else max(-1, 1 - abs(self.gap - 20) / 20) - 0.05 * pedal**2

    def succeeded(self) -> bool:
        return self.kept >= 50

    def draw(self, canvas: Canvas) -> None:
        nose = max(0.7 - self.gap / 35, -1)
        canvas.box(-1.1, -0.25, 1.1, 0.25, GREY)
        canvas.box(0.7 - 23 / 35, -0.25, 0.7 - 17 / 35, 0.25, GREEN)
        canvas.box(0.7, -0.12, 1.05, 0.12, BLUE)
        canvas.box(nose - 0.16, -0.07, nose, 0.07, RED if self.ended else BLACK)


class Fingertip(Task):
    """Put the tip of the two-jointed arm on the red button, without flailing."""

    horizon = 60

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), box(8)

    def start(self) -> None:
        self.shoulder, self.elbow = self.uniform(-0.5, 2.0), self.uniform(0.3, 2.4)
        self.shoulder_rate = self.elbow_rate = 0.0
        angle, distance = self.uniform(0.4, 2.7), self.uniform(0.5, 0.9)
        self.button = distance * math.cos(angle), distance * math.sin(angle)

    def tip(self) -> tuple[float, float]:
        forearm = self.shoulder + self.elbow
        return 0.5 * (math.cos(self.shoulder) + math.cos(forearm)), 0.5 * (math.sin(self.shoulder) + math.sin(forearm))

    def observe(self) -> np.ndarray:
        """The numbers come in the order in which the sensors happened to be wired."""
        (tip_x, tip_y), (button_x, button_y) = self.tip(), self.button
        return vector(button_y, self.elbow_rate, tip_x, self.shoulder, button_x, self.elbow, self.shoulder_rate, tip_y)

    def advance(self, action: np.ndarray) -> float:
        upper, lower = controls(action)
        self.shoulder_rate, self.elbow_rate = 0.6 * self.shoulder_rate + upper, 0.6 * self.elbow_rate + lower
        self.shoulder = clip(self.shoulder + 0.05 * self.shoulder_rate, -1.2, 2.8)
        self.elbow = clip(self.elbow + 0.05 * self.elbow_rate, 0, 2.7)
        return 1 - math.tanh(2 * math.dist(self.tip(), self.button)) - 0.02 * (upper**2 + lower**2)

    def succeeded(self) -> bool:
        return math.dist(self.tip(), self.button) < 0.1

    def draw(self, canvas: Canvas) -> None:
        canvas.disc(*self.button, 0.1, RED)
        canvas.ray(0, 0, self.shoulder, 0.5, BLACK, 4)
        canvas.line(0.5 * math.cos(self.shoulder), 0.5 * math.sin(self.shoulder), *self.tip(), BLUE, 3)


class Trail(Task):
    """Drive the tank along the winding trail at a good pace. Each of its two tracks has its own lever."""

    horizon, half_width = 150, 0.2

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), box(6)

    def middle(self, ahead: float = 0.0) -> float:
        return 0.35 * math.sin(1.8 * (self.x + ahead) + self.phase)

    def start(self) -> None:
        self.x, self.phase = 0.0, self.uniform(0, math.tau)
        self.y, self.heading = self.middle() + self.uniform(-0.15, 0.15), self.uniform(-0.8, 0.8)
        self.left = self.right = 0.0
        self.strayed = 0

    def observe(self) -> np.ndarray:
        """How far aside the trail lies, here and a little ahead, then the heading and the tracks' speeds."""
        here, ahead = self.middle() - self.y, self.middle(0.3) - self.y
        return vector(here, ahead, math.cos(self.heading), math.sin(self.heading), self.left, self.right)

    def advance(self, action: np.ndarray) -> float:
        left, right = controls(action)
        self.left, self.right = 0.6 * self.left + 0.4 * left, 0.6 * self.right + 0.4 * right
        self.heading += 0.12 * (self.right - self.left)
        speed = (self.left + self.right) / 2
        self.x += 0.05 * speed * math.cos(self.heading)
        self.y = clip(self.y + 0.05 * speed * math.sin(self.heading))
        aside = abs(self.y - self.middle())
        self.strayed += aside > self.half_width
        return speed * math.cos(self.heading) - 3 * aside

    def succeeded(self) -> bool:
        return self.x > 4 and self.strayed <= 10

    def draw(self, canvas: Canvas) -> None:
        for tenth in range(-11, 12):
            ahead = tenth / 10 - self.x % 0.1
            middle = self.middle(ahead)
            canvas.box(ahead, middle - self.half_width, ahead + 0.1, middle + self.half_width, GREY)
        canvas.ray(0, self.y, self.heading, -0.1, BLACK, 7)
        canvas.ray(0, self.y, self.heading, 0.16, GREEN, 3)


class Triangle(Task):
    """Have the three robots stand in an even triangle with sides of 0.8, anywhere on the floor."""

    horizon, side = 60, 0.8

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(6, 1), box(6)

    def start(self) -> None:
        """Each sets out from its own part of the floor."""
        homes = -0.45, -0.45, 0.45, -0.45, 0.0, 0.45
        self.places = [home + self.uniform(-0.5, 0.5) for home in homes]

    def observe(self) -> np.ndarray:
        return vector(*self.places)

    def errors(self) -> list[float]:
        a, b, c = self.places[:2], self.places[2:4], self.places[4:]
        return [abs(math.dist(one, other) - self.side) for one, other in ((a, b), (b, c), (c, a))]

    def advance(self, action: np.ndarray) -> float:
        self.places = [clip(place + 0.04 * move) for place, move in zip(self.places, controls(action), strict=True)]
        return -sum(self.errors())

    def succeeded(self) -> bool:
        return max(self.errors()) < 0.08

    def draw(self, canvas: Canvas) -> None:
        a, b, c = self.places[:2], self.places[2:4], self.places[4:]
        for one, other in (a, b), (b, c), (c, a):
            canvas.line(*one, *other, GREY)
        for robot, colour in (a, RED), (b, BLUE), (c, GREEN):
            canvas.disc(*robot, 0.07, colour)


class Winch(Task):
    """Lower the crate of eggs to the floor, and set it down gently. The episode ends when it touches."""

    horizon, gentle = 150, 0.4

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(1, 1), box(3)

    def start(self) -> None:
        self.height, self.speed, self.mass = self.uniform(2.5, 4), 0.0, self.uniform(0.8, 1.2)

    def observe(self) -> np.ndarray:
        return vector(self.height, self.speed, self.mass)

    def advance(self, action: np.ndarray) -> float:
        (pull,) = controls(action)
        self.speed += 0.05 * ((2 + 3 * pull) / self.mass - 3 - 0.3 * self.speed)
        before, self.height = self.height, clip(self.height + 0.05 * self.speed, 0, 4.5)
        if self.height == 4.5:
            self.speed = 0.0
        self.ended = self.height == 0
        too_fast = max(0.0, -self.speed - 0.25 - 0.8 * self.height)
        landing = (3 if self.succeeded() else -3) if self.ended else 0
        return 3 * (before - self.height) - 0.5 * too_fast - 0.02 + landing

    def succeeded(self) -> bool:
        return self.ended and -self.speed < self.gentle

    def draw(self, canvas: Canvas) -> None:
        bottom = 0.36 * self.height - 0.9
        canvas.box(-1.1, -1.1, 1.1, -0.9, GREY)
        canvas.line(0, 1.1, 0, bottom, BLACK)
        canvas.box(-0.15, bottom, 0.15, bottom + 0.25, RED if self.ended and not self.succeeded() else ORANGE)
