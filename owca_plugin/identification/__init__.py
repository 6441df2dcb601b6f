"""Who a face is among the people of a gallery, and what is misfiled there."""
