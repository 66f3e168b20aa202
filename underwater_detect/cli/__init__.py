"""`underwater-detect`: one thin module per command. Slow imports are inside the commands."""
