"""What claims about a behaviour share: judges, generated texts, the two kinds of prompts, and the edits."""
