"""One run record, shown in the terminal and as a page."""
