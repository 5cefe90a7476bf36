"""What the agent learns from: preferences, demonstrations or the environment's reward."""
