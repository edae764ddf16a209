"""The review's answers, and its paragraph on the methods. Both are made from results alone."""
