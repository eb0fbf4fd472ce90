"""From a file or a folder to transitions."""
