"""netferry converts neural networks between frameworks and runtimes, and proves the result."""
