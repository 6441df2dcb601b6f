"""VQ-faces: which tracks show the same person?"""
