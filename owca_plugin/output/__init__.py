"""Results as files: copies of pictures, reports and charts."""
