"""Messages, transport, discovery and authentication."""
