"""Lists of ids that are not simply summed: attention over them, and their unpooled vectors."""
