"""LeRobot data sets and folders of videos."""
