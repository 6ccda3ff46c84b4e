"""The transports of alerts: `mail` over SMTP, and `chat` through Apprise."""
