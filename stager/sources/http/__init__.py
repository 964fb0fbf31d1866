"""HTTP and WebDAV, through libcurl."""
