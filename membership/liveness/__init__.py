"""Who is there: members that are heard, suspected or dead, and nodes outside the view."""
