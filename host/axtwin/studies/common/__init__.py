"""Code that several studies share. It imports no study."""
