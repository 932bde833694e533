"""Reading and writing the files that users keep their samples in."""
