"""What the audit's report, the statement and the live page have in common: templates, style and charts."""
