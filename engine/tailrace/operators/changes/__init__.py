"""Operators whose rows may be taken back. Each row's last column is its weight: the number of
copies that it adds, or removes if it is negative."""
