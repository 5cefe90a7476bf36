"""Build, describe and record Gymnasium environments."""
