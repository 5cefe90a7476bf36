"""Many runs on Ray, and tables of their results."""
