"""The kind of run in which an agent learns."""
