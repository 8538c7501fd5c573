"""The prediction server: `service` handles requests, and `web` exposes it over HTTP."""
