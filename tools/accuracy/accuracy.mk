.PHONY: accuracy

# For a part of it: make accuracy ARGS="exp log --stride 101"
accuracy: install
	$(BIN)/python -m tools.accuracy $(ARGS)
