title: Data sources
nav:
  - index.md
  - arrays.md
  - rasters.md
  - tables.md
  - paths.md
  - csv.md
  - writing.md
