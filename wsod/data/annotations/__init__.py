"""Tags and boxes: parsing them, matching them to images and classes, and storing them.

- `records`, `boxes`: the parsed form of every label format.
- `catalog`, `class_names`: the image matcher and the class matcher.
- `readers/`: one reader per label format. `sources` and `implicit_tags` select and merge their results.
- `tables/`: the table parser, shared by the readers, the store and the prediction tables.
- `store/`: a run's annotation store, and imports into it.
- `predictions/`: other tools' detections and proposals.
"""
