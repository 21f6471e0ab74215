"""Text, colours and charts, as plain data that any pane can use."""
