"""OWCA: which few faces stand for all of them?"""
