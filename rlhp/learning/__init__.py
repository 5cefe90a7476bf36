"""The reward model, the agent, and the loop that trains both."""
