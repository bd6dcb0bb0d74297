"""One reader for each kind of file. `plain` has those for messages as providers take them."""
