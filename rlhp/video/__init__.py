"""Reading and writing video files. Only ffmpeg.py starts ffmpeg."""
