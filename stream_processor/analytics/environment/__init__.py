"""Indoor, outdoor, private and public classification (SFEC)."""
