"""The seven tasks on which the method may be tuned."""

import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete

from .base import Task, box, clip, controls, vector, wrap
from .canvas import BLACK, BLUE, GREEN, GREY, ORANGE, RED, Canvas


class Antenna(Task):
    """Turn the antenna to face the red beacon. The heading is in degrees, clockwise from north."""

    horizon = 80

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return Discrete(3), box(6)

    def start(self) -> None:
        self.bearing, distance = self.uniform(50, 310), self.uniform(0.6, 0.95)
        self.heading, self.rate = self.bearing, 0.0
        while abs(self.heading - self.bearing) < 30:
            self.heading = self.uniform(30, 330)
        angle = math.radians(self.bearing)
        self.beacon = distance * math.sin(angle), distance * math.cos(angle)
        self.volts, self.facing = 12.0, 0

    def observe(self) -> np.ndarray:
        """The battery's voltage and the radio channel, which come last, are of no use."""
        return vector(self.heading, self.rate, *self.beacon, self.volts, 11)

    def advance(self, action: int) -> float:
        self.rate = 0.6 * self.rate + 3 * (int(action) - 1)
        self.heading = clip(self.heading + self.rate, 0, 360)  # The cable does not let it turn past north.
        self.volts = self.uniform(11.8, 12.2)
        error = math.radians(self.heading - self.bearing)
        self.facing = self.facing + 1 if abs(wrap(error)) < math.radians(15) else 0
        return math.cos(error)

    def succeeded(self) -> bool:
        return self.facing >= 15

    def draw(self, canvas: Canvas) -> None:
        canvas.disc(0, 0, 0.12, GREY)
        canvas.disc(*self.beacon, 0.07, RED)
        canvas.ray(0, 0, math.radians(90 - self.heading), 0.5, BLACK, 3)


class Cistern(Task):
    """Hold the water at the red mark while the house draws on it. Levels are in millimetres."""

    horizon = 120

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return Discrete(4), box(7)

    def start(self) -> None:
        self.level, self.mark = self.uniform(500, 1900), self.uniform(800, 1600)
        self.inflow, self.demand, self.warmth = 0.0, self.uniform(12, 32), 14.0
        self.held = 0

    def observe(self) -> np.ndarray:
        """The water's temperature, the air pressure and the clock, which come last, are of no use."""
        return vector(self.level, self.mark, self.inflow, self.demand, self.warmth, 1013, self.steps)

    def advance(self, action: int) -> float:
        self.inflow += 0.4 * (18 * int(action) - self.inflow)
        self.demand = clip(self.demand + self.uniform(-2, 2), 12, 35)
        self.level = clip(self.level + self.inflow - self.demand, 200, 2200)
        self.warmth = self.uniform(13.5, 14.5)
        error = abs(self.level - self.mark)
        self.held = self.held + 1 if error < 60 else 0
        return (error < 60) - error / 500

    def succeeded(self) -> bool:
        return self.held >= 25

    def draw(self, canvas: Canvas) -> None:
        level, mark = (self.level - 1200) / 1200, (self.mark - 1200) / 1200
        canvas.box(-0.5, -1, 0.5, 0.9, GREY)
        canvas.box(-0.5, -1, 0.5, level, BLUE)
        canvas.line(-0.3, 1.05, -0.3, level, BLUE, round(self.inflow / 12))
        canvas.line(-0.7, mark, 0.7, mark, RED, 2)


class Parking(Task):
    """Park in the green bay, nose to the right, and stop."""

    bay = 0.5, 0.0

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), box(5)

    def start(self) -> None:
        self.x, self.y = self.uniform(-0.9, -0.3), self.uniform(-0.6, 0.6)
        self.heading, self.speed = self.uniform(-1.5, 1.5), 0.0

    def observe(self) -> np.ndarray:
        return vector(self.x, self.y, math.cos(self.heading), math.sin(self.heading), self.speed)

    def advance(self, action: np.ndarray) -> float:
        throttle, steering = controls(action)
        self.speed = 0.8 * self.speed + 0.2 * throttle
        self.heading = wrap(self.heading + 0.15 * steering)
        self.x = clip(self.x + 0.05 * self.speed * math.cos(self.heading))
        self.y = clip(self.y + 0.05 * self.speed * math.sin(self.heading))
        distance = math.dist((self.x, self.y), self.bay)
        return -distance + 0.5 * math.exp(-distance / 0.2) * (math.cos(self.heading) - abs(self.speed))

    def succeeded(self) -> bool:
        return math.dist((self.x, self.y), self.bay) < 0.15 and abs(self.heading) < 0.35 and abs(self.speed) < 0.15

    def draw(self, canvas: Canvas) -> None:
        canvas.box(self.bay[0] - 0.25, self.bay[1] - 0.16, self.bay[0] + 0.25, self.bay[1] + 0.16, GREEN)
        canvas.ray(self.x, self.y, self.heading, -0.14, BLACK, 7)
        canvas.ray(self.x, self.y, self.heading, 0.14, ORANGE, 7)


class Puddle(Task):
    """Cross the yard to the green gate, and do not step in the puddle on the way."""

    horizon, radius, gate = 80, 0.2, (0.8, 0.0)

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), Dict(position=box(2), velocity=box(2), puddle=box(2))

    def start(self) -> None:
        self.x, self.y, self.vx, self.vy = self.uniform(-0.95, -0.7), self.uniform(-0.6, 0.6), 0.0, 0.0
        self.puddle = self.uniform(-0.15, 0.15), self.uniform(-0.35, -0.1)
        self.wet = False

    def observe(self) -> dict:
        return {
            "position": vector(self.x, self.y),
            "velocity": vector(self.vx, self.vy),
            "puddle": vector(*self.puddle),
        }

    def advance(self, action: np.ndarray) -> float:
        ax, ay = controls(action)
        self.vx, self.vy = 0.7 * self.vx + 0.4 * ax, 0.7 * self.vy + 0.4 * ay
        self.x, self.y = clip(self.x + 0.05 * self.vx), clip(self.y + 0.05 * self.vy)
        clearance = math.dist((self.x, self.y), self.puddle) - self.radius
        self.wet |= clearance < 0
        return -math.dist((self.x, self.y), self.gate) - 5 * max(0.0, 0.25 - clearance)

    def succeeded(self) -> bool:
        return not self.wet and math.dist((self.x, self.y), self.gate) < 0.15

    def draw(self, canvas: Canvas) -> None:
        canvas.disc(*self.puddle, self.radius, BLUE)
        canvas.disc(*self.gate, 0.15, GREEN)
        canvas.disc(self.x, self.y, 0.05, BLACK)


class Recycling(Task):
    """Take the rubbish to the bin of its own colour, and wait there."""

    metadata = {**Task.metadata, "render_fps": 8}  # noqa: RUF012
    horizon, cells = 60, 9
    bins = (0, 7), (8, 6), (3, 0)
    moves = (0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return Discrete(5), Dict(cell=MultiDiscrete([self.cells, self.cells]), kind=Discrete(3))

    def start(self) -> None:
        self.column, self.row, self.kind = self.np_random.integers([self.cells, self.cells, 3]).tolist()
        self.waited = 0

    def observe(self) -> dict:
        return {"cell": np.array((self.column, self.row), np.int64), "kind": self.kind}

    def advance(self, action: int) -> float:
        right, up = self.moves[int(action)]
        self.column, self.row = clip(self.column + right, 0, self.cells - 1), clip(self.row + up, 0, self.cells - 1)
        column, row = self.bins[self.kind]
        blocks = abs(self.column - column) + abs(self.row - row)
        self.waited = 0 if blocks else self.waited + 1
        return -0.1 * blocks if blocks else 1

    def succeeded(self) -> bool:
        return self.waited >= 10

    def draw(self, canvas: Canvas) -> None:
        colours, width = (RED, BLUE, GREEN), 2 / self.cells
        for index in range(self.cells + 1):
            canvas.line(index * width - 1, -1, index * width - 1, 1, GREY)
            canvas.line(-1, index * width - 1, 1, index * width - 1, GREY)
        for (column, row), colour in zip(self.bins, colours, strict=True):
            canvas.box(column * width - 1, row * width - 1, (column + 1) * width - 1, (row + 1) * width - 1, colour)
        x, y = (self.column + 0.5) * width - 1, (self.row + 0.5) * width - 1
        canvas.disc(x, y, 0.11, BLACK)
        canvas.disc(x, y, 0.06, colours[self.kind])


class Spotlight(Task):
    """Keep the spotlight on the dancer as she crosses the stage. Places are pixels of a 640 by 480 camera."""

    horizon = 120

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), box(8)

    def start(self) -> None:
        self.u, self.v, self.du, self.dv = self.uniform(80, 560), self.uniform(60, 420), 0.0, 0.0
        self.dancer_u, self.dancer_v = self.uniform(80, 560), self.uniform(60, 420)
        course, pace = self.uniform(0, math.tau), self.uniform(3, 6)
        self.dancer_du, self.dancer_dv = pace * math.cos(course), pace * math.sin(course)
        self.lit = 0

    def observe(self) -> np.ndarray:
        return vector(self.u, self.v, self.du, self.dv, self.dancer_u, self.dancer_v, self.dancer_du, self.dancer_dv)

    def advance(self, action: np.ndarray) -> float:
        pan, tilt = controls(action)
        self.du, self.dv = 0.6 * self.du + 8 * pan, 0.6 * self.dv + 8 * tilt
        self.u, self.v = clip(self.u + self.du, 0, 640), clip(self.v + self.dv, 0, 480)
        self.dancer_u += self.dancer_du
        self.dancer_v += self.dancer_dv
        if not 60 < self.dancer_u < 580:
            self.dancer_du = -self.dancer_du
        if not 50 < self.dancer_v < 430:
            self.dancer_dv = -self.dancer_dv
        miss = math.hypot(self.u - self.dancer_u, self.v - self.dancer_v)
        self.lit += self.steps > 40 and miss < 50
        return 1 / (1 + miss / 80)

    def succeeded(self) -> bool:
        return self.lit >= 0.85 * (self.horizon - 40)

    def draw(self, canvas: Canvas) -> None:
        canvas.box(-1, -0.75, 1, 0.75, GREY)
        canvas.disc(self.u / 320 - 1, 0.75 - self.v / 320, 50 / 320, ORANGE)
        canvas.disc(self.dancer_u / 320 - 1, 0.75 - self.dancer_v / 320, 0.05, BLACK)


class Waiter(Task):
    """Bring the tray to the table, and keep it level as well. Places are in millimetres, and 90 degrees is level."""

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return box(2, 1), Dict(cart=box(2), tray=box(2), table=box(1))

    def start(self) -> None:
        self.place, self.speed, self.table = self.uniform(1000, 3000), 0.0, self.uniform(1200, 2800)
        self.tilt, self.tilting = self.uniform(80, 100), 0.0
        self.spilled = False

    def observe(self) -> dict:
        return {
            "cart": vector(self.place, self.speed),
            "tray": vector(self.tilt, self.tilting),
            "table": vector(self.table),
        }

    def advance(self, action: np.ndarray) -> float:
        drive, wrist = controls(action)
        kick = 200 * drive - 0.2 * self.speed
        self.speed += kick
        self.place = clip(self.place + 0.05 * self.speed, 800, 3200)
        self.tilting = 0.75 * self.tilting + 20 * wrist + 0.06 * kick + 0.3 * (self.tilt - 90)
        self.tilt = clip(self.tilt + 0.05 * self.tilting, 50, 130)
        self.spilled |= abs(self.tilt - 90) > 20
        return -abs(self.place - self.table) / 1000 - abs(self.tilt - 90) / 30

    def succeeded(self) -> bool:
        return not self.spilled and abs(self.place - self.table) < 100 and abs(self.tilt - 90) < 5

    def draw(self, canvas: Canvas) -> None:
        x, table = (self.place - 2000) / 1400, (self.table - 2000) / 1400
        canvas.box(table - 0.1, -0.7, table + 0.1, -0.5, GREEN)
        canvas.box(x - 0.08, -0.5, x + 0.08, -0.3, BLACK)
        canvas.line(x, -0.3, x, 0.2, BLACK, 2)
        for side in -0.25, 0.25:
            canvas.ray(x, 0.2, math.radians(self.tilt - 90), side, ORANGE, 3)
