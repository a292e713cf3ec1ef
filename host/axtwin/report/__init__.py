"""HTML, text, CSV and plot primitives. They import no study."""
