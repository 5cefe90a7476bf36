"""The renderer process: steps to frames to MP4."""
