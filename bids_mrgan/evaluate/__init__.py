"""The downstream check: does an age model trained at some sites work at others after harmonization?"""
