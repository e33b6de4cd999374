"""The routes, the WebSocket and the page."""
