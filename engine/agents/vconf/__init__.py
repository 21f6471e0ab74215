"""The default agent. docs/agent.md explains how its parts fit together."""
