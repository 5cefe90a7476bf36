"""The public functions: the one place that joins the page and the trainer."""
