"""Real models, exported by their own frameworks, to check and benchmark the converter on."""
