"""Steps between the nodes of one host, through memory that both ends have mapped."""
