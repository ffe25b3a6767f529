"""The routes. Each dialect turns its wire types into a `Request`, and events into replies."""
