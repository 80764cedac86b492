"""MySQL and MariaDB, as a static table and a sink."""
