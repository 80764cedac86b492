"""The hidden columns by which a source with a primary key says more than "this is the row"."""

from tailrace.datatypes import BOOLEAN, STRING, Field, array_of

DELETED = Field("__deleted", BOOLEAN)
"""True if the row removes its key. Its other values are ignored."""
TRUNCATED = Field("__truncated", BOOLEAN)
"""True if the row removes every row before it. Its values are ignored."""
UNCHANGED = Field("__unchanged", array_of(STRING))
"""The names, as the schema spells them, of columns that keep the values they had for this key."""
CHANGE_COLUMNS = {each.name: each for each in (DELETED, TRUNCATED, UNCHANGED)}
