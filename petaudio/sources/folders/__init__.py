"""What a folder says of its clips: by the names of its subfolders, and in the files that lie among them."""
