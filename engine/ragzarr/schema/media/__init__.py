"""Image and sound files, to arrays. Errors name the file, and leave the row to the caller."""
