"""Every number of Appendix B beside ours, most with a verdict."""
