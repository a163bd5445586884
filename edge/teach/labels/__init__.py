"""Reads points and boxes from LabelMe files and tables. The readers of other formats build on this."""
