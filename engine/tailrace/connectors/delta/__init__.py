"""Delta Lake. Its log is read and written here, through our own stores."""
