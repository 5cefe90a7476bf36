"""The obvious Streamlit page, with st.video and st.button, over a folder of clips. Used by page.py."""

import sys
from pathlib import Path

import streamlit as st

videos, given = sorted(Path(sys.argv[1]).glob("*.mp4")), st.session_state.setdefault("given", [])
for column, video in zip(st.columns(2), videos[2 * len(given) :], strict=False):
    column.video(str(video), autoplay=True, muted=True, loop=True)
st.button("Left is better", shortcut="1", on_click=given.append, args=["left"])
