"""From scenes to tracks, each of which shows one person."""
