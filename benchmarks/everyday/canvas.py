"""Small pictures of a table that reaches from -1 to 1 each way, with y pointing up."""

import math

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
RED, BLUE, GREEN, ORANGE = (220, 60, 60), (60, 60, 220), (60, 180, 60), (240, 160, 40)
BLACK, GREY, PAPER = (20, 20, 20), (185, 185, 185), (245, 245, 245)
SIZE, SCALE = 96, 43


def pixel(x: float, y: float) -> tuple[int, int]:
    return int(47 + SCALE * x), int(47 - SCALE * y)


class Canvas:
    def __init__(self) -> None:
        self.image = Image.new("RGB", (SIZE, SIZE), PAPER)
        self.pen = ImageDraw.Draw(self.image)

    def square(self, x: float, y: float, colour: Colour) -> None:
        column, row = pixel(x, y)
        self.pen.rectangle((column - 3, row - 3, column + 3, row + 3), colour)

    def box(self, left: float, bottom: float, right: float, top: float, colour: Colour) -> None:
        self.pen.rectangle((pixel(left, top), pixel(right, bottom)), colour)

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self.pen.ellipse((pixel(x - radius, y + radius), pixel(x + radius, y - radius)), colour)

    def ring(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self.pen.ellipse((pixel(x - radius, y + radius), pixel(x + radius, y - radius)), outline=colour)

    def line(self, x0: float, y0: float, x1: float, y1: float, colour: Colour, width: int = 1) -> None:
        self.pen.line((pixel(x0, y0), pixel(x1, y1)), colour, width)

    def ray(self, x: float, y: float, angle: float, length: float, colour: Colour, width: int = 2) -> None:
        self.line(x, y, x + length * math.cos(angle), y + length * math.sin(angle), colour, width)

    def frame(self) -> np.ndarray:
        return np.array(self.image)
