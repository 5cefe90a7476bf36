"""All that knows an older format of a run. It runs as the data is read."""
