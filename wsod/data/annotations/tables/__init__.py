"""Parse tables: files to rows of text, and columns to images, tags, counts and boxes."""
