"""Data sets whose frames spell out their episode and their number, and whose episodes have a known quality."""

import json
import subprocess

import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FPS, BITS, CELL = 10, 8, 8
CAMERAS = ("observation.images.front", "observation.images.wrist")
CODECS = {
    ".mp4": ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", "7", "-crf", "12"],  # keyframes fall inside episodes
    ".mov": ["-c:v", "mjpeg", "-q:v", "2"],
    ".webm": ["-c:v", "libvpx-vp9", "-deadline", "realtime", "-crf", "10", "-b:v", "0"],
    ".gif": [],
}


def quality(episode):
    """From 0 to 1, in no order."""
    return (episode * 0.618034 + 0.3) % 1


def length(episode):
    return 12 + episode * 5 % 9


def first_index(episode):
    return sum(map(length, range(episode)))


def frames(episode, camera=0, count=None):
    """The top rows have the episode, the frame and the camera in binary. Below, a better episode is brighter."""
    found = np.full((count or length(episode), 6 * CELL, BITS * CELL, 3), 30 + 200 * quality(episode), np.uint8)
    for number, frame in enumerate(found):
        for row, value in enumerate((episode, number, camera)):
            bits = np.repeat([255 * (value >> bit & 1) for bit in range(BITS)], CELL)
            frame[row * CELL : (row + 1) * CELL] = bits[:, None]
    return found


def spelled(frame):
    """The episode, the frame and the camera, from a picture of any size."""
    ys, xs = ((np.arange(cells) + 0.5) * side / cells for cells, side in zip((6, BITS), frame.shape, strict=False))
    return tuple(sum(int(frame[int(y), int(x), 0] > 127) << bit for bit, x in enumerate(xs)) for y in ys[:3])


def write_video(path, pictures, fps=FPS):
    path.parent.mkdir(parents=True, exist_ok=True)
    source = (
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        "{1}x{0}".format(*pictures.shape[1:]),
        "-r",
        str(fps),
        "-i",
        "-",
    )
    command = (
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-v",
        "error",
        "-y",
        *source,
        *CODECS[path.suffix.lower()],
        f"file:{path}",
    )
    subprocess.run(command, input=pictures.tobytes(), check=True)
    return path


def video_folder(folder, episodes=8, name="take-{}.mp4", **options):
    for episode in range(episodes):
        write_video(folder / name.format(episode), frames(episode, **options))
    return folder


def rows_of(episode):
    rng, steps = np.random.default_rng(episode), length(episode)
    states = np.c_[quality(episode) + rng.normal(0, 0.05, steps), rng.normal(size=(steps, 2))]
    return pa.table(
        {
            "observation.state": pa.array(states.tolist(), pa.list_(pa.float32(), 3)),
            "action": rng.normal(size=(steps, 2)).tolist(),
            "next.reward": np.full(steps, quality(episode) / steps),
            "timestamp": np.arange(steps, dtype=np.float32) / FPS,
            "episode_index": np.full(steps, episode),
            "index": first_index(episode) + np.arange(steps),
        }
    )


def write_parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def lerobot_v3(root, episodes=12, a_file=5, cameras=CAMERAS, task=lambda episode: f"Task {episode % 2}"):
    """Many episodes to a file, laid out as lerobot's writer does. Each camera starts new files elsewhere."""
    listed = [{"episode_index": one, "tasks": [task(one)], "length": length(one)} for one in range(episodes)]
    for file, first in enumerate(range(0, episodes, a_file)):
        members = listed[first : first + a_file]
        rows = pa.concat_tables(rows_of(one["episode_index"]) for one in members)
        write_parquet(root / f"data/chunk-000/file-{file:03}.parquet", rows)
        for one in members:
            one |= {"data/chunk_index": 0, "data/file_index": file}
    for number, camera in enumerate(cameras):
        for file, first in enumerate(range(0, episodes, a_file + number)):
            members, seconds = listed[first : first + a_file + number], 0.0
            pictures = np.concatenate([frames(one["episode_index"], number) for one in members])
            write_video(root / f"videos/{camera}/chunk-000/file-{file:03}.mp4", pictures)
            for one in members:
                place = {"chunk_index": 0, "file_index": file, "from_timestamp": seconds}
                seconds += one["length"] / FPS
                one |= {f"videos/{camera}/{key}": value for key, value in (place | {"to_timestamp": seconds}).items()}
    write_parquet(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    features = {key: {"dtype": "float32"} for key in ("observation.state", "action", "next.reward", "timestamp")}
    info = {
        "codebase_version": "v3.0",
        "fps": FPS,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        "features": features | {camera: {"dtype": "video"} for camera in cameras},
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def lerobot_v2(root, episodes=4, chunk="episode_chunk"):
    name = f"chunk-{{{chunk}:03d}}/episode_{{episode_index:06d}}"
    for one in range(episodes):
        write_parquet(root / f"data/chunk-000/episode_{one:06}.parquet", rows_of(one))
        write_video(root / f"videos/chunk-000/episode_{one:06}.mp4", frames(one))
    (root / "meta").mkdir()
    listed = (json.dumps({"episode_index": one, "tasks": ["Shine"]}) for one in range(episodes))
    (root / "meta/episodes.jsonl").write_text("\n".join(listed))
    features = {"observation.state": {"dtype": "float32"}, "action": {"dtype": "float32"}, "cam": {"dtype": "video"}}
    paths = {"data_path": f"data/{name}.parquet", "video_path": f"videos/{name}.mp4"}
    (root / "meta/info.json").write_text(
        json.dumps({"codebase_version": "v2.1", "fps": FPS, "features": features} | paths)
    )
    return root


def edit_table(path, change):
    """`change` edits its list of rows in place."""
    change(rows := pq.read_table(path).to_pylist())
    pq.write_table(pa.Table.from_pylist(rows), path)


def edit_info(root, **changes):
    (root / "meta/info.json").write_text(json.dumps(json.loads((root / "meta/info.json").read_text()) | changes))


def many_pairs(episodes):
    """Enough to show which are the worst."""
    return [(one, (one + step) % episodes) for step in (1, 7) for one in range(episodes)]


def label_table(path, pairs, name=str):
    """Whole episodes, answered by their quality."""
    rows = (f"{name(a)},{name(b)},{'left' if quality(a) > quality(b) else 'right'},synthetic\n" for a, b in pairs)
    path.write_text("left_episode,right_episode,choice,labeler\n" + "".join(rows), encoding="utf-8")
    return path
