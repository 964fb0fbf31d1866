"""dCache: its WebDAV doors, its frontend, and its tape."""
