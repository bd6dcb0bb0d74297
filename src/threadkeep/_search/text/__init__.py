"""From text to searchable passages and terms, in English, Korean and other scripts."""
