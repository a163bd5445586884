"""What goes into history, and the report that is made from it."""
