//! Renders a record through a Typst template into reproducible PDF bytes.
