"""Blocks that say something about the handles acquired in them: labels, keeps and gates."""
