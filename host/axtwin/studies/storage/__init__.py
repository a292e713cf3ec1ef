"""Code that `memory` and `crossbar` share."""
