"""Providers behind a network service. The oracle paces, caps and retries them all."""
