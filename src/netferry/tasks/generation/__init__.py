"""`--task generate`. Only this package imports transformers."""
