"""Videos side by side, each under a caption, as an MP4 and a GIF."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from rlhp.errors import RlhpError
from rlhp.video import ffmpeg
from rlhp.video.writer import FOR_BROWSERS

HEIGHT, WIDEST, CAPTION = 320, 640, 32  # of one video, which is also given a width of at least its height
GIF_FPS = 15
PANEL = (
    f"scale={WIDEST}:{HEIGHT}:force_original_aspect_ratio=decrease:force_divisible_by=2,setsar=1,"
    f"pad='max(iw,{HEIGHT})':{HEIGHT}:-1:-1,pad=iw:{HEIGHT + CAPTION}:0:{CAPTION}:#1b1f27"
)


def write_reel(stages: Sequence[tuple[str, Path]], stem: Path) -> None:
    """A video that ends before the others holds its last frame."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, graph = [], ""
        for at, (title, video) in enumerate(stages):
            _caption(title).save(caption := Path(scratch, f"{at}.png"))
            inputs += ["-i", f"file:{video}", "-i", f"file:{caption}"]
            graph += f"[{2 * at}:v]{PANEL}[video{at}];[video{at}][{2 * at + 1}:v]overlay=(W-w)/2:0[panel{at}];"
        graph += "".join(f"[panel{at}]" for at in range(len(stages)))
        graph += f"hstack=inputs={len(stages)}" if len(stages) > 1 else "null"
        reel = stem.with_suffix(".mp4")
        ffmpeg.run(*inputs, "-filter_complex", graph, "-fps_mode", "passthrough", *FOR_BROWSERS, "-y", f"file:{reel}")
    write_gif(reel, stem.with_suffix(".gif"))


def _caption(title: str) -> Image.Image:
    picture = Image.new("RGBA", (HEIGHT, CAPTION), (255, 255, 255, 0))
    ImageDraw.Draw(picture).text((HEIGHT / 2, CAPTION / 2), title, "white", anchor="mm", font_size=15)
    return picture


def write_gif(video: Path, path: Path) -> None:
    filters = f"fps={GIF_FPS}:eof_action=pass,split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
    try:
        ffmpeg.run("-i", f"file:{video}", "-vf", filters, "-f", "gif", "-y", f"file:{path}")
    except ffmpeg.Unreadable as error:
        raise RlhpError(f"The video did not become a GIF: {error}. Check that the disk has room.") from None
