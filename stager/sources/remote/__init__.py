"""What all remote protocols share: credentials, redirects, pace, walking, downloading and uploading."""
