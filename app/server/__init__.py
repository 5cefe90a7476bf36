"""What the page's server answers beside Streamlit: access, videos, answers and marks."""
