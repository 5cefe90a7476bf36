"""What every kind of run shares: its session, its queue of pairs and its progress."""
