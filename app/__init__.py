"""What people label in: the page, its server and the notebook gatherer."""
