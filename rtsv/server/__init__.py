"""`rtsv serve`: HTTP and WebSocket APIs, a Wyoming proxy and a web page for a store. Requires the serve extra."""
