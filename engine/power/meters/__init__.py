"""Power meters that vconf reads itself."""
